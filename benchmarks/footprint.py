"""Figures that are not a load's: memory, idle CPU, and how long commands take."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.load import calls
from toolfleet import Fleet

PYTHON = [sys.executable, "-c"]
TOOLFLEET = [sys.executable, "-m", "toolfleet"]


def measure_footprint(stage):
    """Each figure by its title."""
    with stage.worker("fleet") as process, Fleet() as fleet:
        worker = psutil.Process(process.pid)
        return {
            "An idle worker, % of a core": _idle_share(worker) * 100,
            "Redis memory for a finished call, in batches of 8, bytes": _bytes_a_call(stage, fleet),
            "A worker's peak memory with 10,000 async calls in flight, MB": _peak(worker, fleet) / 1e6,
            "`toolfleet run`, 8 calls, ms": _run(stage, 8),
            "`toolfleet run`, 10,000 calls, ms": _run(stage, 10_000),
            "`toolfleet --help`, ms": _time([*TOOLFLEET, "--help"]),
            "`from toolfleet import Fleet`, ms": _time([*PYTHON, "from toolfleet import Fleet"]),
            "`import celery.app, redis`, ms": _time([*PYTHON, "import celery.app, redis"]),
        }


def _idle_share(worker, seconds=10):
    before = sum(worker.cpu_times()[:2])
    time.sleep(seconds)
    return (sum(worker.cpu_times()[:2]) - before) / seconds


def _bytes_a_call(stage, fleet, batches=2000):
    before = stage.redis.info("memory")["used_memory"]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(fleet.run, [calls("echo", ["12345678"] * 8)] * batches))
    return (stage.redis.info("memory")["used_memory"] - before) / batches / 8


def _peak(worker, fleet, count=10_000):
    batch, memory, most_running = fleet.submit(calls("linger", map(str, range(count)))), 0, 0
    while (running := fleet.status().workers[0].running) or not most_running:
        memory, most_running = max(memory, worker.memory_info().rss), max(most_running, running)
        time.sleep(0.05)
    if most_running != count or not all(result.ok for result in batch.wait()):
        raise SystemExit(f"only {most_running} calls were in flight at once, or some failed")
    return memory


def _run(stage, count):
    path = stage.folder / "calls.json"
    path.write_text(json.dumps(calls("echo", map(str, range(count)))))
    return _time([*TOOLFLEET, "run", path, "--json"])


def _time(command, runs=5):
    """The median, in ms."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)
    return sorted(times)[runs // 2] * 1000
