"""Starts and stops what a measurement needs, all on loopback."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path

import psutil
import redis

from benchmarks.commands import ROOT, TOOLFLEET, producer_command, worker_command
from benchmarks.load import Load, family
from benchmarks.trials import Setup


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, port=None, **streams):
    """A process and its children, for the length of the block."""
    quiet = {
        "stdout": subprocess.DEVNULL,
        "stderr": None if os.environ.get("BENCH_VERBOSE") else subprocess.DEVNULL,
    }
    with subprocess.Popen(
        [str(part) for part in command], cwd=ROOT, start_new_session=True, **quiet | streams
    ) as process:
        try:
            while port and not _listens(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{command} did not start; set BENCH_VERBOSE=1 to see why")
                time.sleep(0.02)
            yield process
        finally:
            _kill(process.pid)


def _kill(pid):
    """The process group, and the children that have left it."""
    members = []
    with suppress(psutil.NoSuchProcess):
        members = family(pid)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    for member in members:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _point_at(port):
    """Processes that start from now on reach Redis at this port."""
    os.environ["BENCH_REDIS"] = os.environ["TOOLFLEET_URL"] = f"redis://127.0.0.1:{port}/0"


class Stage(ExitStack):
    """One upstream server for the whole run, and a new Redis for each set-up."""

    def __enter__(self):
        super().__enter__()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that what was started is stopped.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_240), most_files))  # For connections.
        for name in [name for name in os.environ if name.startswith(("TOOLFLEET_", "CELERY_"))]:
            del os.environ[name]
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled.
        self.folder, api = Path(self.enter_context(tempfile.TemporaryDirectory())), free_port()
        os.environ["BENCH_API"] = f"http://127.0.0.1:{api}"
        self.enter_context(running([sys.executable, "-m", "benchmarks.upstream", api], api))
        return self

    @contextmanager
    def started(self, setup):
        """An empty Redis and a system's workers, once they have answered calls."""
        with ExitStack() as stack:
            port = free_port()
            self.pids = {"redis": stack.enter_context(self._redis_server(port)).pid}
            self.redis = stack.enter_context(redis.Redis("127.0.0.1", port))
            if setup.replica:
                stack.enter_context(self._redis_server(free_port(), "--replicaof", "127.0.0.1", port))
                while self.redis.info("replication").get("slave0", {}).get("state") != "online":
                    time.sleep(0.02)
            if setup.delay:
                near, port = port, free_port()
                proxy = [sys.executable, "-m", "benchmarks.delay", port, near, setup.delay]
                stack.enter_context(running(proxy, port))
            _point_at(port)
            for _ in range(setup.workers):
                self.pids["worker"] = stack.enter_context(running(worker_command(setup))).pid
            if setup.workers:
                self.load(setup.system, Load(seconds=0))
            yield

    @contextmanager
    def _redis_server(self, port, *options):
        unsaved = ["--save", "", "--repl-diskless-sync-delay", 0]
        with tempfile.TemporaryDirectory() as folder:
            command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder]
            with running([*command, *unsaved, *options], port) as process:
                yield process

    def beside(self, name):
        return {"": nullcontext, "fsync": self._fsync, "gateway": self.gateway, "celery": self._celery}[
            name
        ]()

    @contextmanager
    def gateway(self):
        port, scopes = free_port(), ["--scope", "submit", "--scope", "approve", "--scope", "operate"]
        create = [*TOOLFLEET, "token", "create", f"bench-{port}", *scopes]
        token = subprocess.check_output(create, text=True, stderr=subprocess.DEVNULL)
        os.environ.update(BENCH_TOKEN=token.strip(), BENCH_GATEWAY=f"http://127.0.0.1:{port}")
        with running([*TOOLFLEET, "serve", "--port", port], port):
            yield

    @contextmanager
    def _celery(self):
        """A stock worker, for a chord's body."""
        with running(worker_command(Setup("celery_chord"))):
            self.load("celery_chord", Load(in_flight=1, seconds=0))
            yield

    @contextmanager
    def _fsync(self):
        self.redis.config_set("appendfsync", "always")
        self.redis.config_set("appendonly", "yes")
        try:
            while self.redis.info("persistence")["aof_rewrite_in_progress"]:
                time.sleep(0.02)
            yield
        finally:
            self.redis.config_set("appendonly", "no")

    def load(self, system, load, arrivals=()):
        """One sample, from a fresh producer."""
        order = {"load": asdict(load), "watch": self.pids, "arrivals": arrivals}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with tempfile.TemporaryFile("w+") as errors:
            with running(producer_command(system), stderr=errors, **pipes) as producer:
                producer.stdin.write(json.dumps(order).encode())
                producer.stdin.close()
                answer = producer.stdout.readline()
            if not answer:
                errors.seek(0)
                raise RuntimeError(f"the producer failed: {errors.read()[-600:]}")
        measured = json.loads(answer)
        latencies = sorted(measured["latencies"])
        calls = len(latencies) * load.batch
        return {
            "rate": calls / measured["seconds"],
            "p50": latencies[len(latencies) // 2] * 1000,
            "p99": latencies[len(latencies) * 99 // 100] * 1000,
            "batches": len(latencies),
            **{f"{role} cpu": seconds / calls * 1e6 for role, seconds in measured["cpu"].items()},
        }
