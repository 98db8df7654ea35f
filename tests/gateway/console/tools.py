"""The tools whose calls the console's tests look at."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, SecretStr

from tests.tools import add, echo, flaky, hold, in_child, note
from toolfleet import Pause, Registry, tool


def refund_policy(name, args):
    return "deny" if args["amount"] > 1000 else Pause("Refunds are checked")


@tool(approver=refund_policy)
def refund(order_id: str, amount: Annotated[float, Field(gt=0)], memo: str = ""):
    """Refund an order."""
    note(f"refund {order_id} {amount!r}")
    if memo == "fail":
        raise ConnectionError("the bank hung up")
    return f"refunded {amount}"


class Line(BaseModel):
    sku: str
    quantity: int


@tool(approver="pause")
def order(
    lines: list[Line],
    total: Decimal,
    shipping: Literal["standard", "express"] = "standard",
    gift: bool = False,
    deliver_by: str | None = None,
    extra: Any = None,
):
    return {
        "lines": lines,
        "total": total,
        "shipping": shipping,
        "gift": gift,
        "by": deliver_by,
        "extra": extra,
    }


@tool(approver=Pause(editable=["body"], remember=True))
def email(to: str, body: str):
    return {"body": body}


@tool(approver=Pause("Over the limit", roles=["finance"], approvals=2))
def wire(amount: int, pin: SecretStr):
    note(f"wire {amount} {pin.get_secret_value()}")


async def export(ctx, until: str):
    ctx.progress("page three", done=3, total=4)
    await hold(ctx, until)


registry = Registry([refund, order, email, wire, export, add, echo, flaky, hold, in_child])
