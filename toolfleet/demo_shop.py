"""The shop whose tools `toolfleet demo` runs."""

import asyncio
from typing import Any

from toolfleet_registry.context import RunContext
from toolfleet_registry.tools.function import tool
from toolfleet_registry.tools.registry import Registry
from toolfleet_registry.tools.verdicts import Pause


@tool(timeout=10)
async def find_order(order_id: str) -> dict[str, Any]:
    """Look an order up."""
    await asyncio.sleep(0.5)
    return {"order_id": order_id, "status": "delivered"}


@tool(retries=2)
async def check_stock(ctx: RunContext, sku: str) -> dict[str, Any]:
    """Count a product in the warehouse, whose first answer is always an error."""
    await asyncio.sleep(0.2)
    if ctx.attempt == 1:
        raise ConnectionError("the warehouse hung up")
    return {"sku": sku, "in_stock": 12}


@tool(timeout=1)
async def track_parcel(order_id: str) -> str:
    """Ask a carrier that is far too slow."""
    await asyncio.sleep(60)
    return f"{order_id} is on its way"


@tool(
    approver=lambda name, args: Pause("Refunds over 100 are checked") if args["amount"] > 100 else "approve"
)
def refund(order_id: str, amount: float, reason: str = "") -> str:
    """Refund an order to the card it was paid with."""
    return f"refunded {amount:.2f} on {order_id}"


TOOLS = (find_order, check_stock, track_parcel, refund)
registry = Registry(TOOLS)

CALLS = [
    {"name": "find_order", "arguments": {"order_id": "A-1001"}},
    {"name": "find_order", "arguments": {"order_id": "A-1002"}},
    {"name": "check_stock", "arguments": {"sku": "kettle"}},
    {"name": "track_parcel", "arguments": {"order_id": "A-1002"}},
    {"name": "refund", "arguments": {"order_id": "A-1002", "amount": 15}},
    {"name": "refund", "arguments": {"order_id": "A-1001", "amount": 250, "reason": "arrived broken"}},
]
