"""A busy day at the demo's shop, so that `toolfleet demo --web` has something in every view.

Every call here really runs. Only the customers are made up.
"""

import asyncio
import os
import random
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, SecretStr

from toolfleet import demo_shop
from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolError
from toolfleet_registry.tools.function import tool
from toolfleet_registry.tools.registry import Registry
from toolfleet_registry.tools.verdicts import Pause

ROLES = ("support", "finance")
"""Those of the person who opens the console."""

_PRODUCTS = ("kettle", "toaster", "teapot", "mug", "grinder", "scales", "whisk", "ladle", "apron", "sieve")
_REASONS = ("arrived broken", "never arrived", "wrong colour", "charged twice", "came too late")
_APOLOGY = """Hello,

We are sorry that your order came late, and with a part missing. The carrier confirms that the parcel was \
opened in transit.

A replacement leaves our warehouse today. You need not send anything back, and we have refunded the cost of \
delivery to the card that you paid with.

The support desk"""
_MOST_PENDING = 40


class Line(BaseModel):
    sku: str
    quantity: Annotated[int, Field(ge=1, le=500)]
    price: float


@tool(approver=Pause("It goes to a customer", editable=["subject", "body"], remember=True))
def send_email(to: str, subject: str, body: str) -> str:
    """Send an email in the shop's name."""
    return f"sent to {to}"


@tool(approver=Pause("Purchases need two people from finance", roles=["finance"], approvals=2))
def order_stock(
    supplier: str, shipping: Literal["standard", "express"], lines: list[Line], portal_password: SecretStr
) -> dict[str, Any]:
    """Order stock from a supplier."""
    return {"supplier": supplier, "total": round(sum(line.quantity * line.price for line in lines), 2)}


@tool(retries=0)
async def search_products(text: str) -> list[dict[str, Any]]:
    """Search the catalogue, whose index is overloaded now and then."""
    await asyncio.sleep(random.lognormvariate(-3, 0.8))
    if random.random() < 0.04:
        raise ToolError("the search index is overloaded")
    return [{"sku": sku, "price": 4.5 * len(sku)} for sku in _PRODUCTS if text in sku]


@tool(concurrency=2)
async def export_orders(ctx: RunContext, month: str) -> str:
    """Export a month's orders for the accountant."""
    for page in range(20):
        ctx.progress(f"exporting {month}", done=page, total=20)
        await asyncio.sleep(0.5)
    return f"exported {month}"


@tool(process=True)
def print_label(order_id: str) -> str:
    """Print a shipping label, through a driver that crashes."""
    os._exit(1)


async def send_voucher(code: str) -> str:
    """Send a voucher."""
    return f"sent {code}"


_OWN_TOOLS = (send_email, order_stock, search_products, export_orders, print_label, send_voucher)
registry = Registry([*demo_shop.TOOLS, *_OWN_TOOLS])


def _call(name: str, **arguments: Any) -> dict[str, Any]:
    return {"name": name, "arguments": arguments}


def _order_id() -> str:
    return f"A-{random.randrange(1100, 9999)}"


def _refund() -> dict[str, Any]:
    amount = random.randrange(10_100, 90_000, 50) / 100
    return _call("refund", order_id=_order_id(), amount=amount, reason=random.choice(_REASONS))


async def _submit(fleet: AsyncFleet, *calls: dict[str, Any], customer: int | None = None) -> AsyncBatch:
    customer = customer or random.randrange(10, 60)
    return await fleet.submit(
        list(calls), identity=f"customer-{customer}", session_id=f"chat-{4800 + customer}"
    )


async def open_shop(fleet: AsyncFleet) -> None:
    """Fills the queue of approvals, has colleagues decide a few, pauses a tool and loses a call."""
    lines = [
        {"sku": f"{sku}-{size}", "quantity": 12, "price": 4.5 * len(sku)}
        for sku in _PRODUCTS
        for size in "SML"
    ]
    order = _call(
        "order_stock", supplier="supplier-3", shipping="express", lines=lines, portal_password="made-up"
    )
    email = _call("send_email", to="customer-12@example.com", subject="Your late order", body=_APOLOGY)
    twice = _refund()
    requests = [(_refund(), 17), (order, 3), (email, 12), (twice, 31), (_refund(), 24), (twice, 31)]
    for call, customer in [*requests, *((_refund(), customer) for customer in range(40, 50))]:
        await (await _submit(fleet, call, customer=customer)).wait_until_blocked()
    await fleet.pause_tool("send_voucher", by="on-call")
    await _submit(fleet, *[_call("send_voucher", code=f"SORRY-{number}") for number in range(3)])
    await _submit(fleet, _call("print_label", order_id=_order_id()))
    await _decide_a_few(fleet)


async def _decide_a_few(fleet: AsyncFleet) -> None:
    *_, as_asked, halved, denied = await fleet.approvals.pending("refund")
    (order,) = await fleet.approvals.pending("order_stock")
    await as_asked.approve(by="desk-2")
    edit = halved.arguments | {"amount": halved.arguments["amount"] / 2}
    await halved.approve(by="desk-2", arguments=edit, note="Only one of the two items was affected")
    await denied.deny(by="desk-3", reason="The carrier has a signature for it")
    await order.approve(by="desk-2", roles=["finance"], note="The prices match the quote")


async def keep_busy(fleet: AsyncFleet) -> None:
    """Customers come in waves, until this is cancelled."""
    while True:
        pace = random.uniform(1, 6)
        for _ in range(round(8 * pace)):
            calls = [_call("search_products", text=random.choice(_PRODUCTS)[:2]) for _ in range(2)]
            for chance, call in (
                (0.5, _call("find_order", order_id=_order_id())),
                (0.1, _call("check_stock", sku=random.choice(_PRODUCTS))),
                (0.04, _call("track_parcel", order_id=_order_id())),
                (0.06, _call("export_orders", month=random.choice(("March", "April")))),
            ):
                calls += [call] * (random.random() < chance)
            await _submit(fleet, *calls)
            await asyncio.sleep(1 / pace)
        if await fleet.approvals.count() < _MOST_PENDING:
            await _submit(fleet, _refund())
