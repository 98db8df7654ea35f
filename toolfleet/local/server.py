"""A private Redis for `Fleet.local`: `redis-server` or `valkey-server` from PATH, else an embedded one."""

import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import redis

from toolfleet_registry.errors import ToolfleetError

# The shell stops the server when its input closes, which happens however this process ends.
_SUPERVISE = 'folder=$1; shift; "$@" & read _; kill -9 $!; wait; rm -rf "$folder"'


@contextmanager
def private_server() -> Iterator[str]:
    """Gives the URL of a server that only this user can reach, and that keeps nothing on disk."""
    found = filter(None, map(shutil.which, ("redis-server", "valkey-server")))
    program = next((program for program in found if _major_version(program) >= 7), None)
    # A socket's path may hold only about 100 bytes, which TMPDIR alone can use up.
    with tempfile.TemporaryDirectory(prefix="toolfleet-", dir="/tmp") as folder:
        socket = Path(folder) / "redis.sock"
        if program is None:
            from toolfleet.local.embedded import embedded_server
        with _real_server(program, socket) if program else embedded_server(socket):
            yield f"unix://{socket}"


def _major_version(program: str) -> int:
    found = re.search(
        r"v=(\d+)", subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    )
    return int(found[1]) if found else 0


@contextmanager
def _real_server(program: str, socket: Path) -> Iterator[None]:
    folder, log = socket.parent, socket.with_name("redis.log")
    options = ["--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder, "--logfile", log]
    command = ["/bin/sh", "-c", _SUPERVISE, "sh", folder, program, *options]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [str(part) for part in command],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    ):
        url, give_up = f"unix://{socket}", time.monotonic() + 10
        while not _answers(url):
            if time.monotonic() > give_up:
                raise ToolfleetError(
                    f"{program} did not start: {log.read_text()[-500:] if log.exists() else ''}"
                )
            time.sleep(0.005)
        yield


def _answers(url: str) -> bool:
    with suppress(redis.ConnectionError), redis.Redis.from_url(url) as client:
        return bool(client.ping())
    return False
