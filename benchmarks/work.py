"""The work that every system's tools do. `systems/bullmq.cjs` has the same in JavaScript."""

import asyncio
import time

LOOKUP, COMPUTE, NAP = 0.05, 0.005, 0.1
"""Seconds."""
PAGE = 2000
"""The length of a result in an agent's mix."""
TOOLS = 1000


async def echo(value: str) -> str:
    return value


def echo_sync(value: str) -> str:
    return value


async def nap(value: str) -> str:
    await asyncio.sleep(NAP)
    return value


async def lookup(value: str) -> str:
    await asyncio.sleep(LOOKUP)
    return value.ljust(PAGE, "x")


def compute(value: str) -> str:
    until = time.thread_time() + COMPUTE
    while time.thread_time() < until:
        sum(range(500))
    return value.ljust(PAGE, "x")


def tool_for(work, value):
    """The tool that gets this value. `mix` and `each_tool` stand for several, and other work for itself."""
    if work == "mix":
        return "lookup" if int(value.rstrip("x")) % 10 else "compute"
    if work == "each_tool":
        return f"echo_{int(value.rstrip('x')) % TOOLS}"
    return work


def calls(work, values):
    return [{"id": "call", "name": tool_for(work, value), "arguments": {"value": value}} for value in values]
