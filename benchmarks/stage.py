"""Starts and stops what a measurement needs, all on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path

import redis

ROOT = Path(__file__).parents[1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, port=None):
    """A process and its children, for the length of the block."""
    quiet = {
        "stdout": subprocess.DEVNULL,
        "stderr": None if os.environ.get("BENCH_VERBOSE") else subprocess.DEVNULL,
    }
    with subprocess.Popen(
        [str(part) for part in command], cwd=ROOT, start_new_session=True, **quiet
    ) as process:
        try:
            while port and not _listens(port):
                if process.poll() is not None:
                    raise SystemExit(f"{command} did not start; set BENCH_VERBOSE=1 to see why")
                time.sleep(0.02)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Stage(ExitStack):
    """One Redis and one upstream server for the whole run."""

    def __enter__(self):
        super().__enter__()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that what was started is stopped.
        port, api, folder = free_port(), free_port(), self.enter_context(tempfile.TemporaryDirectory())
        for name in [name for name in os.environ if name.startswith(("TOOLFLEET_", "CELERY_"))]:
            del os.environ[name]
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled.
        self.url, self.folder = f"redis://127.0.0.1:{port}/0", Path(folder)
        os.environ.update(BENCH_REDIS=self.url, TOOLFLEET_URL=self.url, BENCH_API=f"http://127.0.0.1:{api}")
        server = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
        self.pids = {"redis": self.enter_context(running(server, port)).pid}
        self.enter_context(running([sys.executable, "-m", "benchmarks.upstream", api], api))
        self.redis = redis.Redis.from_url(self.url)
        return self

    @contextmanager
    def worker(self, system, slots=100, role="worker"):
        """A system's worker, once it has answered a call. The first of a block gets an empty Redis."""
        if role == "worker":
            self.redis.flushall()
        with running(import_module(f"benchmarks.systems.{system}").command(slots)) as process:
            self.pids[role] = process.pid
            try:
                self.load(system, in_flight=1, seconds=0.01)
                yield process
            finally:
                del self.pids[role]

    @contextmanager
    def gateway(self):
        port, toolfleet = free_port(), [sys.executable, "-m", "toolfleet"]
        token = subprocess.check_output(
            [*toolfleet, "token", "create", "bench", "--scope", "submit"],
            text=True,
            stderr=subprocess.DEVNULL,
        )
        os.environ.update(BENCH_TOKEN=token.strip(), BENCH_GATEWAY=f"http://127.0.0.1:{port}")
        with running([*toolfleet, "serve", "--port", port], port) as process:
            self.pids["gateway"] = process.pid
            try:
                yield
            finally:
                del self.pids["gateway"]

    @contextmanager
    def synced_to_disk(self):
        self.redis.flushall()
        self.redis.config_set("appendfsync", "always")
        self.redis.config_set("appendonly", "yes")
        while self.redis.info("persistence")["aof_rewrite_in_progress"]:
            time.sleep(0.02)
        try:
            yield
        finally:
            self.redis.config_set("appendonly", "no")

    def load(self, system, **load):
        return self.ask("benchmarks.load", system, json.dumps(load | {"watch": self.pids}))

    def ask(self, module, *args):
        """Run a module in a fresh process, and read the JSON that it prints."""
        return json.loads(subprocess.check_output([sys.executable, "-m", module, *map(str, args)], cwd=ROOT))
