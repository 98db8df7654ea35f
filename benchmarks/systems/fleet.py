"""toolfleet at default settings, through each of its interfaces."""

import asyncio
import functools
import os
import time

from benchmarks.systems import URL
from benchmarks.work import calls, echo


def connect(interface="async"):
    return globals()[f"through_{interface}"]()


def through_async():
    from toolfleet import AsyncFleet

    fleet = AsyncFleet(URL)

    async def run(tool, values):
        return [result.value for result in await fleet.run(calls(tool, values))]

    return run


def through_sync():
    from toolfleet import Fleet

    fleet = Fleet(URL)
    return lambda tool, values: [result.value for result in fleet.run(calls(tool, values))]


def through_approval():
    from toolfleet import AsyncFleet

    fleet = AsyncFleet(URL)

    async def run(tool, values):
        results = asyncio.create_task(fleet.run(calls(tool, values)))
        while not (pending := await fleet.approvals.pending()):
            pass
        await asyncio.sleep(0.005)  # The fleet falls idle, as it is when an ungated call is timed.
        started = time.perf_counter()
        await pending[0].approve(by="bench")
        return started, [result.value for result in await results]

    return run


def through_chord():
    from celery import chord

    from benchmarks.systems.celery_chord import app
    from toolfleet import Fleet

    fleet = Fleet(URL)

    def run(tool, values):
        header = [fleet.signature(call, app=app) for call in calls(tool, values)]
        return [result["value"] for result in chord(header, app.tasks["echo"].s()).delay().get(120)]

    return run


@functools.cache  # The session lasts as long as the process.
def through_http():
    import aiohttp
    import msgspec

    headers = {"authorization": f"Bearer {os.environ['BENCH_TOKEN']}", "content-type": "application/json"}
    session = aiohttp.ClientSession(os.environ["BENCH_GATEWAY"], headers=headers)

    async def run(tool, values):
        body = msgspec.json.encode({"calls": calls(tool, values)})
        async with session.post("/v1/batches?wait=60", data=body) as reply:
            return [result["value"] for result in msgspec.json.decode(await reply.read())["results"]]

    return run


def through_process():
    from toolfleet import Registry, execute_tool_calls

    registry = Registry([echo])

    async def run(tool, values):
        return await execute_tool_calls(calls(tool, values), registry)

    return run
