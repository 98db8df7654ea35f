"""The producer: a closed loop of batches, each timed from submit to gathered and checked results.

python -m benchmarks.load SYSTEM LOAD_AS_JSON
"""

import asyncio
import importlib
import inspect
import itertools
import json
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import psutil
import uvloop


@dataclass(frozen=True)
class Load:
    tool: str = "echo"
    batch: int = 8
    in_flight: int = 32
    payload: int = 8
    processes: int = 1
    pause: float = 0
    """Between one batch and the next, so that the fleet is idle when it comes."""
    interface: str | None = None
    seconds: float = 2
    watch: dict[str, int] = field(default_factory=dict)
    """Processes whose CPU time to report, by role."""


def calls(tool, values):
    return [{"id": "call", "name": tool, "arguments": {"value": value}} for value in values]


class Producer:
    def __init__(self, system, load):
        self.load, self.numbers, self.latencies = load, itertools.count(), []
        self.run = system.connect(load.interface) if load.interface else system.connect()

    def values(self):
        return [str(next(self.numbers)).ljust(self.load.payload, "x") for _ in range(self.load.batch)]

    def note(self, values, started, results):
        if isinstance(results, tuple):  # The system says from when the time counts.
            started, results = results
        if results != values:
            raise RuntimeError(f"wrong results: {str(results)[:300]}")
        self.latencies.append(time.perf_counter() - started)

    async def loop(self, until):
        while time.perf_counter() < until:
            values, started = self.values(), time.perf_counter()
            self.note(values, started, await self.run(self.load.tool, values))
            if self.load.pause:
                await asyncio.sleep(self.load.pause)

    def blocking_loop(self, until):
        while time.perf_counter() < until:
            values, started = self.values(), time.perf_counter()
            self.note(values, started, self.run(self.load.tool, values))
            if self.load.pause:
                time.sleep(self.load.pause)

    async def drive(self, seconds, threads):
        self.latencies, untils = [], [time.perf_counter() + seconds] * self.load.in_flight
        if inspect.iscoroutinefunction(self.run):
            await asyncio.gather(*map(self.loop, untils))
        else:
            list(threads.map(self.blocking_loop, untils))


def cpu_seconds(pid):
    family = [process := psutil.Process(pid), *process.children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in family)


async def produce(system, load, together):
    producer, threads = Producer(system, load), ThreadPoolExecutor(load.in_flight)
    await producer.drive(load.seconds / 4, threads)
    together.wait()
    before = {role: cpu_seconds(pid) for role, pid in load.watch.items()} | {"producer": time.process_time()}
    started = time.monotonic()
    await producer.drive(load.seconds, threads)
    ended, own = time.monotonic(), time.process_time()
    after = {role: cpu_seconds(pid) for role, pid in load.watch.items()} | {"producer": own}
    return started, ended, producer.latencies, {role: after[role] - before[role] for role in before}


def measure(system, load):
    fork = multiprocessing.get_context("fork")
    together, answers = fork.Barrier(load.processes), fork.Queue()

    def child():
        try:
            answers.put(uvloop.run(produce(system, load, together)))
        except BaseException as error:
            answers.put(repr(error))

    for _ in range(load.processes):
        fork.Process(target=child, daemon=True).start()
    reports = []
    for _ in range(load.processes):
        reports.append(answers.get(timeout=90))
        if isinstance(reports[-1], str):
            raise SystemExit(reports[-1])
    starts, ends, latencies, cpu = zip(*reports, strict=True)
    latencies = sorted(itertools.chain(*latencies))
    calls = len(latencies) * load.batch
    used = cpu[0] | {"producer": sum(each["producer"] for each in cpu)}
    return {
        "rate": calls / (max(ends) - min(starts)),
        "p50": latencies[len(latencies) // 2] * 1000,
        "p99": latencies[len(latencies) * 99 // 100] * 1000,
        **{f"{role} cpu": seconds / calls * 1e6 for role, seconds in used.items()},
    }


if __name__ == "__main__":
    module = importlib.import_module(f"benchmarks.systems.{sys.argv[1]}")
    print(json.dumps(measure(module, Load(**json.loads(sys.argv[2])))))
