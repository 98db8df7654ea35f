import asyncio
import os
from pathlib import Path

from tests.tools import note
from toolfleet import Registry, tool


async def judge_slowly(name, args):
    note("judging")
    while not Path(args["until"]).exists():
        await asyncio.sleep(0.01)
    return "approve"


@tool(approver=judge_slowly)
async def slowly_judged(until: str):
    note("ran")


@tool(unique_by=["order_id"])
async def pay_once(order_id: str):
    is_first = "pay" not in Path(os.environ["JOURNAL"]).read_text()
    note("pay")
    if is_first:
        raise ConnectionError("the bank hung up")
    return f"paid {order_id}"


async def chatty(ctx, reports: int, until: str):
    for done in range(1, reports + 1):
        ctx.progress("rows", done=done, total=reports)
        await asyncio.sleep(0)
    while not Path(until).exists():
        await asyncio.sleep(0.01)


registry = Registry([slowly_judged, pay_once, chatty])
