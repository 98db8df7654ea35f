"""A private Redis for `Fleet.local`: `redis-server` or `valkey-server` from PATH, else an embedded one."""

import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import redis

from toolfleet_registry.errors import ToolfleetError

# The shell stops the server when its input closes, which happens however this process ends.
_SUPERVISE = 'folder=$1; shift; "$@" & read _; kill -9 $!; wait; rm -rf "$folder"'


def private_server() -> AbstractContextManager[str]:
    """Gives the URL of a server that only this user can reach, and that keeps nothing on disk."""
    for name in ("redis-server", "valkey-server"):
        if (program := shutil.which(name)) and _major_version(program) >= 7:
            return _real_server(program)
    from toolfleet.embedded import embedded_server

    return embedded_server()


def _major_version(program: str) -> int:
    found = re.search(
        r"v=(\d+)", subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    )
    return int(found[1]) if found else 0


@contextmanager
def _real_server(program: str) -> Iterator[str]:
    # A socket's path may hold only about 100 bytes, which TMPDIR alone can use up.
    folder = Path(tempfile.mkdtemp(prefix="toolfleet-", dir="/tmp"))
    socket, log = folder / "redis.sock", folder / "redis.log"
    options = ["--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder, "--logfile", log]
    command = ["sh", "-c", _SUPERVISE, "sh", folder, program, *options]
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
        yield url


def _answers(url: str) -> bool:
    with suppress(redis.ConnectionError), redis.Redis.from_url(url) as client:
        return bool(client.ping())
    return False
