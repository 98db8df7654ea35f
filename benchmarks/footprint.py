"""Figures that are not a load's: memory, idle CPU, and how long commands take."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.commands import TOOLFLEET
from benchmarks.interfaces import median_ms
from benchmarks.load import cpu_seconds, family
from benchmarks.trials import Setup
from benchmarks.work import calls
from toolfleet import Fleet

PYTHON = [sys.executable, "-c"]


def measure_footprint(stage, brief):
    """Each figure by its title. A worker's figures are sums over all its processes."""
    with stage.started(Setup("fleet")):
        worker = stage.pids["worker"]
        idle = _idle(stage, worker, seconds=1 if brief else 5)
        with Fleet() as fleet:
            return idle | {
                "A worker's peak memory with 10,000 async calls in flight, MB": _peak(worker, fleet) / 1e6,
                "Redis memory for a finished call, in batches of 8, bytes": _bytes_a_call(stage, fleet),
                "`toolfleet run`, 8 calls, ms": _run(stage, 8),
                "`toolfleet run`, 10,000 calls, ms": _run(stage, 10_000),
                "`toolfleet --help`, ms": _time([*TOOLFLEET, "--help"]),
                "`from toolfleet import Fleet`, ms": _time([*PYTHON, "from toolfleet import Fleet"]),
            }


def _memory(worker):
    """The proportional set size, which counts a page that several processes share once."""
    return sum(process.memory_full_info().pss for process in family(worker))


def _idle(stage, worker, seconds):
    def commands():
        return stage.redis.info("stats")["total_commands_processed"]

    time.sleep(1)  # The work of starting ends.
    cpu_before, commands_before = cpu_seconds(worker), commands() + 1  # This INFO counts as one.
    time.sleep(seconds)
    return {
        "An idle worker, % of a core": (cpu_seconds(worker) - cpu_before) / seconds * 100,
        "An idle worker's Redis commands a second, with those in scripts": (commands() - commands_before)
        / seconds,
        "An idle worker's memory, MB": _memory(worker) / 1e6,
    }


def _bytes_a_call(stage, fleet, batches=1000):
    before = stage.redis.info("memory")["used_memory"]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(fleet.run, [calls("echo", ["12345678"] * 8)] * batches))
    return (stage.redis.info("memory")["used_memory"] - before) / batches / 8


def _peak(worker, fleet, count=10_000):
    batch, memory, most_running = fleet.submit(calls("linger", map(str, range(count)))), 0, 0
    while (running := fleet.status().workers[0].running) or not most_running:
        memory, most_running = max(memory, _memory(worker)), max(most_running, running)
        time.sleep(0.2)
    if most_running != count or not all(result.ok for result in batch.wait()):
        raise RuntimeError(f"only {most_running} calls were in flight at once, or some failed")
    return memory


def _run(stage, count):
    path = stage.folder / "calls.json"
    path.write_text(json.dumps(calls("echo", map(str, range(count)))))
    return _time([*TOOLFLEET, "run", path, "--json"])


def _time(command):
    return median_ms(lambda _: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), range(3))
