"""Tools that write each start and end to the journal, so that repeats show as well as losses."""

import asyncio
import ctypes
import os
import re
import signal
import time
from pathlib import Path

from tests.chaos.journal import Entry
from tests.tools import echo, note
from toolfleet import AsyncFleet, Pause, Registry, ToolError, tool

PAUSE_OVER, TWO_VOTES_OVER, DENY_OVER = 100, 700, 1000
FLAKY_RETRIES = 2
BLOCK_SECONDS = 4

WORKER = int(os.environ.get("CHAOS_WORKER", os.getpid()))
if "JOURNAL" in os.environ:  # A worker's child processes inherit this, so their runs count as its own.
    os.environ["CHAOS_WORKER"] = str(WORKER)


def _mark(event, ctx, amount=0):
    note(entry := Entry.now(event, ctx.call_id, ctx.attempt, WORKER, amount))
    return list(entry[1:])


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


def blocking(ctx, seconds: float = 0, until: str | None = None):
    _mark("start", ctx)
    time.sleep(seconds)
    while until and not Path(until).exists():
        time.sleep(0.02)
    return _mark("end", ctx)


@tool(retries=FLAKY_RETRIES)
async def flaky(ctx, seconds: float = 0):
    value = await once(ctx, seconds)
    if ctx.attempt == 1:
        raise ToolError("the first attempt fails")
    return value


async def broken(ctx, seconds: float = 0, amount: int = 0):
    await once(ctx, seconds, amount=amount)
    raise ToolError("every attempt fails")


@tool(idempotent=True)
async def agent(ctx, child: dict, until: str):
    """Once the file exists, makes a call of its own. Returns that call's status."""
    await once(ctx, until=until)
    return (await AsyncFleet().run([child], key=ctx.idempotency_key))[0].status


async def block_loop(ctx, seconds: float):
    return blocking(ctx, seconds)


@tool(timeout=BLOCK_SECONDS)
async def block_for_good(ctx):
    blocking(ctx, 3600)


@tool(timeout=1)
def hang(ctx):
    blocking(ctx, 3600)


@tool(timeout=60)
def burn(ctx, seconds: float):
    _mark("start", ctx)
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))
    return _mark("end", ctx)


def _doom(ctx):
    """Start, and tell the checker that this process is about to die."""
    _mark("start", ctx)
    _mark("crash", ctx)


@tool(timeout=1)
def keep_gil(ctx):
    """Only killing its runner can stop it."""
    _doom(ctx)
    re.match(r"(a+)+$", "a" * 64 + "b")


def segfault(ctx):
    _doom(ctx)
    ctypes.string_at(0)


@tool(idempotent=True)
def poison(ctx):
    _doom(ctx)
    os.kill(os.getpid(), signal.SIGKILL)


async def policy(name, args):
    if args["amount"] > DENY_OVER:
        return "deny"
    if args["amount"] > TWO_VOTES_OVER:
        return Pause(roles=["finance"], approvals=2)
    return "pause" if args["amount"] > PAUSE_OVER else "approve"


async def slow_policy(name, args):
    """Holds a call that is claimed but has not begun, until the file exists."""
    note(Entry.now("judging", "-", worker=WORKER))
    while not Path(args["until"]).exists():
        await asyncio.sleep(args.get("seconds") or 0.02)
    return "approve"


registry = Registry(
    [
        *(echo, once, blocking, flaky, broken, agent),
        *(block_loop, block_for_good, hang, burn, keep_gil, segfault, poison),
        tool(echo, name="echo_again", idempotent=True),
        tool(once, name="again", idempotent=True),
        tool(once, name="gated", approver=policy),
        tool(broken, name="gated_broken", approver=policy),
        tool(once, name="unstarted", approver=slow_policy),
        tool(once, name="limited", concurrency=8),
        tool(once, name="pay", unique_by=["amount"]),
        tool(blocking, name="blocking_again", idempotent=True),
        tool(blocking, name="child", process=True),
        tool(segfault, name="segfault_in_child", process=True),
    ]
)
