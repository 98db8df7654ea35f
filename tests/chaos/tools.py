"""Tools that write each start and end to the journal, so that repeats show as well as losses."""

import asyncio
import os
import signal
import time
from pathlib import Path

from tests.tools import echo, note
from toolfleet import Registry, ToolError, tool

PAUSE_OVER, DENY_OVER = 100, 1000
FLAKY_RETRIES = 2

WORKER = int(os.environ.get("CHAOS_WORKER", os.getpid()))
if "JOURNAL" in os.environ:  # A worker's child processes inherit this, so their runs count as its own.
    os.environ["CHAOS_WORKER"] = str(WORKER)


def _mark(event, ctx, amount):
    note(f"{event} {ctx.call_id} {ctx.attempt} {WORKER} {amount}")
    return [ctx.call_id, ctx.attempt, WORKER, amount]


async def once(ctx, seconds: float = 0, until: str | None = None, amount: int = 0):
    """Take `seconds`, and then run on until the file exists."""
    _mark("start", ctx, amount)
    try:
        await asyncio.sleep(seconds)
        while until and not Path(until).exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        _mark("cancelled", ctx, amount)
        raise
    return _mark("end", ctx, amount)


def blocking(ctx, seconds: float = 0):
    _mark("start", ctx, 0)
    time.sleep(seconds)
    return _mark("end", ctx, 0)


async def block_loop(ctx, seconds: float):
    return blocking(ctx, seconds)


@tool(retries=FLAKY_RETRIES)
async def flaky(ctx, seconds: float = 0):
    value = await once(ctx, seconds)
    if ctx.attempt == 1:
        raise ToolError("the first attempt fails")
    return value


async def broken(ctx, seconds: float = 0):
    await once(ctx, seconds)
    raise ToolError("every attempt fails")


@tool(idempotent=True)
async def poison(ctx):
    await once(ctx, 0.5)
    os.kill(os.getpid(), signal.SIGKILL)


async def policy(name, args):
    return "deny" if args["amount"] > DENY_OVER else "pause" if args["amount"] > PAUSE_OVER else "approve"


async def slow_policy(name, args):
    """Holds a call that is claimed but has not begun, until the file exists."""
    note(f"judging - 0 {WORKER} 0")
    while not Path(args["until"]).exists():
        await asyncio.sleep(0.02)
    return "approve"


registry = Registry(
    [
        *(echo, once, blocking, block_loop, flaky, broken, poison),
        tool(once, name="again", idempotent=True),
        tool(once, name="gated", approver=policy),
        tool(once, name="unstarted", approver=slow_policy),
        tool(once, name="limited", concurrency=8),
        tool(blocking, name="child", process=True),
    ]
)
