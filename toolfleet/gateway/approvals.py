"""The routes of an approver: list, watch and decide."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import fields
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, defstruct

from toolfleet.gateway.batches import Text
from toolfleet.gateway.events import Events, event
from toolfleet.gateway.operation import EVENTS, Operations, Request
from toolfleet_broker.client import approval
from toolfleet_broker.client.approvals import MAX_REASON_LENGTH, AsyncApprovals

operations = Operations()

_EVENT_GAP_SECONDS = 0.1

Approval: Any = defstruct(
    "Approval",
    [(each.name, each.type) for each in fields(approval.Approval) if not each.name.startswith("_")],
    namespace={"__doc__": approval.Approval.__doc__},
)


class Page(Struct, frozen=True, forbid_unknown_fields=True):
    tool: Annotated[tuple[Text, ...], Meta(description="Only these tools. Repeat it for several.")] = ()
    limit: Annotated[int, Meta(ge=1, le=200, description="The most approvals in the page.")] = 100
    after: Annotated[int, Meta(ge=0, lt=2**53, description="The previous page's `next`.")] = 0


class Approvals(Struct):
    """A page of approvals."""

    approvals: list[Approval]
    next: Annotated[int | None, Meta(description="Pass it as `after` for the next page. Null on the last.")]


class Decision(Struct, forbid_unknown_fields=True):
    """It is recorded under the token's name."""

    decision: Literal["approve", "deny"]
    reason: Annotated[
        Annotated[str, Meta(max_length=MAX_REASON_LENGTH)] | None,
        Meta(description="Goes in the history. The model is told a denial's reason."),
    ] = None
    arguments: Annotated[
        dict[str, Any] | str | None,
        Meta(description="With `approve`: an object, or its JSON text, to run in place of the call's own."),
    ] = None


@operations.add("GET /v1/approvals", "approve")
async def list_approvals(request: Request, query: Page) -> Approvals:
    """List pending approvals, oldest first."""
    return await _page(request.fleet.approvals.pending, query)


@operations.add("GET /v1/approvals/history", "approve")
async def list_history(request: Request, query: Page) -> Approvals:
    """List decided, expired and cancelled approvals, newest first."""
    return await _page(request.fleet.approvals.history, query)


@operations.add("GET /v1/approvals/events", "approve", media_type=EVENTS)
async def stream_approvals(request: Request) -> Events:
    """Hear when the approvals change.

    A `change` event with the number `pending` comes at once, and after approvals are requested or closed.
    """
    return _changes(request.fleet.approvals)


@operations.add("GET /v1/approvals/{id}", "approve")
async def get_approval(request: Request) -> Approval:
    """Get one approval, pending or closed."""
    return _shown(await request.fleet.approvals.get(request.id))


@operations.add("POST /v1/approvals/{id}", "approve", problems=(409,))
async def decide_approval(request: Request, body: Decision) -> Approval:
    """Approve or deny a call.

    The first decision wins. The same one again succeeds, and a different one is a 409 that says what stands.
    An edit that the tool or its policy refuses is a 422, and leaves the approval pending.
    """
    approvals, by, reason = request.fleet.approvals, request.token.name, body.reason or ""
    if body.decision == "approve":
        return _shown(await approvals.approve(request.id, by=by, arguments=body.arguments, reason=reason))
    if body.arguments is not None:
        raise ValueError("arguments go only with the decision approve")
    return _shown(await approvals.deny(request.id, by=by, reason=reason))


def _shown(found: approval.Approval) -> Approval:
    return Approval(**found.to_dict())


async def _page(listing: Callable[..., Awaitable[list[approval.Approval]]], query: Page) -> Approvals:
    found = await listing(query.tool or None, query.limit + 1, query.after or None)
    page = [_shown(each) for each in found[: query.limit]]
    return Approvals(page, page[-1].cursor if len(found) > query.limit else None)


async def _changes(approvals: AsyncApprovals) -> Events:
    told = None
    async with aclosing(approvals.changes()) as changes:
        async for _ in changes:
            # One request and one decision leave the count as it was, but not the history.
            now = (await approvals.count(), [each.id for each in await approvals.history(limit=1)])
            if now != told:
                told = now
                yield event("change", {"pending": now[0]})
            await asyncio.sleep(_EVENT_GAP_SECONDS)
