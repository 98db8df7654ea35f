"""ArdiQ, a task a call, sent with `enqueue_many`. The work `whole_batch` is a batch in one task."""

import asyncio

import uvloop
from ardiq import Ardiq

from benchmarks import work
from benchmarks.systems import POLL, SLOTS, URL

# With its default prefetch of twice as many, one of two workers could take all that is in flight.
app = Ardiq(redis_url=URL, queue_name="bench", concurrency=SLOTS, prefetch=SLOTS)


async def whole_batch(values):
    return [await work.echo(value) for value in values]


FUNCTIONS = (work.echo, work.echo_sync, work.lookup, work.compute, whole_batch)
TASKS = {function.__name__: app.task(name=function.__name__)(function) for function in FUNCTIONS}


async def wait(job):
    return await job.result(timeout=120)


async def poll(job):
    while not (result := await job.result()):
        await asyncio.sleep(POLL)
    return result


def connect(interface="wait"):
    result_of = {"wait": wait, "poll": poll}[interface]

    async def gather(jobs):
        """Waits for the last job, then reads the rest together, which costs less than waiting for each."""
        results = {}
        while missing := [job for job in jobs if not results.get(job.id)]:
            last = missing.pop()
            results[last.id] = await result_of(last)
            others = await asyncio.gather(*(job.result() for job in missing))
            results.update(zip((job.id for job in missing), others, strict=True))
        return [results[job.id] for job in jobs]

    async def run(tool, values):
        if tool == "whole_batch":
            (result,) = await gather([await TASKS[tool].enqueue(values)])
            return result.value
        jobs = await app.enqueue_many([TASKS[work.tool_for(tool, value)].prepare(value) for value in values])
        return [result.value for result in await gather(jobs)]

    return run


if __name__ == "__main__":

    async def serve():
        await app.run()

    uvloop.run(serve())
