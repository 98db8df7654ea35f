"""A small shop's tools. Serve them from this folder with `toolfleet worker shop:registry`."""

from typing import Any

from toolfleet import Registry, RunContext, ToolError, tool

ORDERS: dict[str, dict[str, Any]] = {
    "A-1001": {"item": "espresso machine", "paid": 250.0, "status": "delivered"},
    "A-1002": {"item": "kettle", "paid": 40.0, "status": "shipped"},
}
STOCK = {"espresso machine": 3, "kettle": 12}


def _order(order_id: str) -> dict[str, Any]:
    if order_id not in ORDERS:
        raise ToolError(f"there is no order {order_id}", retry=False)
    return ORDERS[order_id]


@tool(timeout=10, retries=2, idempotent=True)
async def find_order(order_id: str) -> dict[str, Any]:
    """Look an order up.

    Args:
        order_id: As on the receipt, such as A-1001.
    """
    return {"order_id": order_id, **_order(order_id)}


@tool(timeout=10, retries=2, idempotent=True)
async def check_stock(item: str) -> int:
    """Count an item in the warehouse."""
    return STOCK.get(item, 0)


@tool(timeout=30, approver=lambda name, args: "pause" if args["amount"] > 100 else "approve")
def refund(ctx: RunContext, order_id: str, amount: float, reason: str = "") -> str:
    """Refund an order to the card it was paid with."""
    if not 0 < amount <= (paid := _order(order_id)["paid"]):
        raise ToolError(f"the amount must be above 0, and at most the {paid:.2f} that was paid", retry=False)
    # A real shop would pass this key to its payment provider. It is the same on every attempt.
    print(f"refund {ctx.idempotency_key}: {amount:.2f} on {order_id}")
    return f"refunded {amount:.2f} on {order_id}"


registry = Registry([find_order, check_stock, refund])
