"""Refunds that are unique by their order. Each payment is a line in the journal."""

import asyncio
from pathlib import Path

from celery import current_task

from tests.tools import note
from toolfleet import ToolError, tool


async def refund(ctx, order: str, amount: int = 1, until: str = ".", fails: tuple[str, ...] = ()):
    """`fails` says how each attempt goes wrong, if it does."""
    how = fails[ctx.attempt - 1] if ctx.attempt <= len(fails) else None
    if how in ("refused", "closed"):
        note(f"refused {order}")
        raise ToolError("the bank refused", retry_after=3600 if how == "closed" else None)
    note(f"paid {order} {amount}")
    if how == "raises":
        raise ConnectionError
    if how == "retries":
        raise current_task.retry(exc=ConnectionError())
    while how == "hangs" or not Path(until).exists():
        await asyncio.sleep(0.01)
    return f"refunded {amount}"


tools = [
    tool(refund, unique_by=["order"]),
    tool(refund, name="gated", unique_by=["order"], approver="pause"),
    tool(refund, name="brief", unique_by=["order"], unique_for=0.3),
    tool(refund, name="gated_only", approver="pause"),
    tool(refund, name="plain"),
]
