"""The producer: batches, each timed from submit to gathered and checked results.

    python -m benchmarks.load SYSTEM < ORDER_AS_JSON

The order has the `load`, the processes whose CPU time to `watch`, by role, and `arrivals`: the second at
which each batch is due. Without arrivals, each batch follows the answer to an earlier one.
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
from contextlib import suppress
from dataclasses import dataclass

import psutil
import uvloop

WARM_UP = 0.3


@dataclass(frozen=True)
class Load:
    tool: str = "echo"
    batch: int = 8
    in_flight: int = 32
    payload: int = 8
    result: int = 0
    """The length to which the tool pads its value."""
    repeats: bool = False
    """Whether every batch has the same values."""
    processes: int = 1
    pause: float = 0
    """Between one batch and the next, so that the fleet is idle when it comes."""
    interface: str | None = None
    seconds: float = 1


def turns(until):
    """At least one, however late the lane begins."""
    yield
    while time.perf_counter() < until:
        yield


class Producer:
    def __init__(self, system, load):
        self.load, self.numbers, self.latencies = load, itertools.count(), []
        self.run = system.connect(load.interface) if load.interface else system.connect()

    def values(self):
        numbers = range(self.load.batch) if self.load.repeats else self.numbers
        return [
            str(number).ljust(self.load.payload, "x") for number in itertools.islice(numbers, self.load.batch)
        ]

    def note(self, values, started, results):
        if isinstance(results, tuple):  # The system says from when the time counts.
            started, results = results
        if results != (
            [value.ljust(self.load.result, "x") for value in values] if self.load.result else values
        ):
            raise RuntimeError(f"wrong results: {str(results)[:300]}")
        self.latencies.append(time.perf_counter() - started)

    async def loop(self, until, pause):
        for _ in turns(until):
            values, started = self.values(), time.perf_counter()
            self.note(values, started, await self.run(self.load.tool, values))
            if pause:
                await asyncio.sleep(pause)

    def blocking_loop(self, until, pause):
        for _ in turns(until):
            values, started = self.values(), time.perf_counter()
            self.note(values, started, self.run(self.load.tool, values))
            if pause:
                time.sleep(pause)

    async def closed_loop(self, seconds, pause, threads):
        until, lanes = time.perf_counter() + seconds, range(self.load.in_flight)
        if inspect.iscoroutinefunction(self.run):
            await asyncio.gather(*(self.loop(until, pause) for _ in lanes))
        else:
            list(threads.map(lambda _: self.blocking_loop(until, pause), lanes))

    async def open_loop(self, arrivals):
        """A batch's time counts from when it was due, so a producer that falls behind hides nothing."""

        async def send(due):
            values = self.values()
            self.note(values, due, await self.run(self.load.tool, values))

        began = time.perf_counter()
        async with asyncio.TaskGroup() as batches:
            for arrival in arrivals:
                await asyncio.sleep(began + arrival - time.perf_counter())
                batches.create_task(send(min(began + arrival, time.perf_counter())))


def family(pid):
    return [process := psutil.Process(pid), *process.children(recursive=True)]


def cpu_seconds(pid):
    """Of a process and all that it started, whether they still run or not."""
    total = 0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            used = process.cpu_times()
            total += used.user + used.system + used.children_user + used.children_system
    return total


async def produce(system, load, watch, arrivals, together):
    producer, threads = Producer(system, load), ThreadPoolExecutor(load.in_flight)
    await producer.closed_loop(WARM_UP, 0, threads)
    producer.latencies.clear()
    together.wait()
    before = {role: cpu_seconds(pid) for role, pid in watch.items()} | {"producer": time.process_time()}
    started = time.monotonic()
    await (
        producer.open_loop(arrivals) if arrivals else producer.closed_loop(load.seconds, load.pause, threads)
    )
    ended, own = time.monotonic(), time.process_time()
    after = {role: cpu_seconds(pid) for role, pid in watch.items()} | {"producer": own}
    return started, ended, producer.latencies, {role: after[role] - before[role] for role in before}


def measure(system, load, watch, arrivals):
    fork = multiprocessing.get_context("fork")
    together, answers = fork.Barrier(load.processes), fork.Queue()

    def child():
        try:
            # The loop is left open: the process is about to be stopped, with all that it holds.
            loop = uvloop.new_event_loop()
            answers.put(loop.run_until_complete(produce(system, load, watch, arrivals, together)))
        except BaseException as error:
            answers.put(repr(error))

    for _ in range(load.processes):
        fork.Process(target=child, daemon=True).start()
    reports = []
    for _ in range(load.processes):
        reports.append(answers.get())
        if isinstance(reports[-1], str):
            raise SystemExit(reports[-1])
    starts, ends, latencies, cpu = zip(*reports, strict=True)
    return {
        "seconds": max(ends) - min(starts),
        "latencies": list(itertools.chain(*latencies)),
        "cpu": cpu[0] | {"producer": sum(each["producer"] for each in cpu)},
    }


if __name__ == "__main__":
    module, order = importlib.import_module(f"benchmarks.systems.{sys.argv[1]}"), json.load(sys.stdin)
    print(json.dumps(measure(module, Load(**order["load"]), order["watch"], order["arrivals"])), flush=True)
