"""Runs calls in this process, for tests that need more of a result than its content."""

import asyncio

from toolfleet import Registry, RunContext
from toolfleet_registry.execution.in_process import run_in_process
from toolfleet_registry.providers.calls import read_calls


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


async def result_of(tools, one_call, *, identity=None, timeout=None, retries=0):
    options = {"state": None, "deps": None, "timeout": timeout, "retries": retries, "approver": None}
    running = run_in_process(read_calls([one_call]), Registry(tools), base=RunContext(identity), **options)
    [result] = [result async for result, _ in running]
    return result


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)
