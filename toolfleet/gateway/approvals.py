"""The routes of an approver: list, watch and decide."""

import asyncio
from contextlib import aclosing
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from toolfleet.gateway.approval_access import Approval, decider_of, may_see, shown, view_of, voter
from toolfleet.gateway.events import Events, event
from toolfleet.gateway.operation import EVENTS, Operations, Request, Text
from toolfleet.gateway.problems import Refusal
from toolfleet_broker.client import approval
from toolfleet_broker.client.approvals import list_approvals as list_stored
from toolfleet_broker.client.approvals import list_permissions as list_granted
from toolfleet_broker.client.approvals import read_approval
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.decision_options import MAX_REASON_LENGTH, ClosedStatus, Order, read_filter
from toolfleet_broker.client.voting import Ballot
from toolfleet_broker.errors import ApprovalNotFound, PermissionNotFound
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.approval_records import StoredApproval
from toolfleet_broker.ledger.approval_search import Filter, Listing

operations = Operations()

_EVENT_GAP_SECONDS = 0.1
_Remark = Annotated[str, Meta(max_length=MAX_REASON_LENGTH)] | None


class Reveal(Struct, frozen=True, forbid_unknown_fields=True):
    reveal: Annotated[bool, Meta(description="Give secrets' values. It needs the scope approve.")] = False


class Page(Reveal, frozen=True):
    tool: Annotated[tuple[Text, ...], Meta(description="Only these tools. Repeat it for several.")] = ()
    identity: Annotated[Text, Meta(description="Only calls for this identity.")] = ""
    session_id: Annotated[Text, Meta(description="Only calls of this session.")] = ""
    batch_id: Annotated[Text, Meta(description="Only calls of this batch.")] = ""
    text: Annotated[Text, Meta(description="In the tool, identity, session or arguments, in any case.")] = ""
    order: Annotated[Order, Meta(description="Which come first.")] = "oldest"
    limit: Annotated[int, Meta(ge=1, le=200, description="The most approvals in the page.")] = 100
    after: Annotated[int, Meta(ge=0, lt=2**53, description="The previous page's `next`.")] = 0


class HistoryPage(Page, frozen=True):
    order: Annotated[Order, Meta(description="Which come first.")] = "newest"
    by: Annotated[Text, Meta(description="Only those that this person voted on.")] = ""
    status: Annotated[ClosedStatus | Literal[""], Meta(description="Only those that ended so.")] = ""
    since: Annotated[float, Meta(description="Closed at or after these epoch seconds.")] = 0
    until: Annotated[float, Meta(description="Closed before these epoch seconds.")] = 0


class Approvals(Struct):
    """A page of approvals."""

    approvals: list[Approval]
    next: Annotated[int | None, Meta(description="Pass it as `after` for the next page. Null on the last.")]


class Permissions(Struct):
    """The remembered approvals that let calls through now."""

    permissions: list[approval.Permission]


class Decision(Struct, forbid_unknown_fields=True):
    """One vote. It is recorded under the token's name, unless a delegating token names `by`."""

    decision: Literal["approve", "deny"]
    reason: Annotated[_Remark, Meta(description="Goes in the history. The model is told a denial's.")] = None
    note: Annotated[_Remark, Meta(description="For the history alone.")] = None
    arguments: Annotated[
        dict[str, Any] | str | None,
        Meta(description="With `approve`: an object, or its JSON text, to run in place of the call's own."),
    ] = None
    remember: Annotated[bool, Meta(description="With `approve`: let such calls of the session through.")] = (
        False
    )
    revision: Annotated[int | None, Meta(description="The one you saw; by default 0. Else a 409.")] = None
    confirm: Annotated[bool, Meta(description="For one `in_doubt`: you checked that it has not run.")] = False
    by: Annotated[Text | None, Meta(description="Who decided. Only for a delegating token.")] = None
    roles: Annotated[list[Text] | None, Meta(description="The roles of `by`.")] = None


@operations.add("GET /v1/approvals", "approve", "submit")
async def list_approvals(request: Request, query: Page) -> Approvals:
    """List pending approvals, oldest first.

    An approve token sees those that its roles allow, and a submit token those of its own batches.
    """
    return await _page(request, "pending", query)


@operations.add("GET /v1/approvals/history", "approve", "submit")
async def list_history(request: Request, query: HistoryPage) -> Approvals:
    """List decided, expired and cancelled approvals, newest first."""
    return await _page(request, "history", query)


@operations.add("GET /v1/approvals/events", "approve", "submit", media_type=EVENTS)
async def stream_approvals(request: Request) -> Events:
    """Hear when the approvals change.

    A `change` event with the number `pending` comes at once, and after a request, a vote or a call's end.
    """
    return _changes(request)


@operations.add("GET /v1/approvals/{id}", "approve", "submit")
async def get_approval(request: Request, query: Reveal) -> Approval:
    """Get one approval, pending or closed."""
    _check_reveal(request, query)
    stored = await _read(request)
    if not may_see(request.token, stored):
        raise _not_found(request)
    return _shown(request, stored, query)


@operations.add("POST /v1/approvals/{id}", "approve", "submit", problems=(409,))
async def decide_approval(request: Request, body: Decision) -> Approval:
    """Approve or deny a call.

    It stays pending until it has the votes that its terms ask for. One whom they don't let decide gets a 403.
    The same decision again succeeds, and a different one is a 409 that says what stands.
    An edit that the tool, its policy or the terms refuse is a 422, and leaves the approval pending.
    """
    fleet, token, stored = request.fleet, request.token, await _read(request)
    if "approve" not in token.scopes and not may_see(token, stored):
        raise _not_found(request)
    vote = voter(token, stored, body.by, body.roles)
    vote["reason"], vote["note"] = body.reason or "", body.note or ""
    owner = None if "via" in vote else token.id  # A vote that it only brings is somebody else's.
    if body.decision == "approve":
        vote["arguments"], vote["revision"] = body.arguments, body.revision
        vote["remember"], vote["confirm"] = body.remember, body.confirm
        await Ballot(fleet.settings, fleet.approvals, request.id, vote, owner).approve()
    elif body.arguments is not None or body.remember:
        raise ValueError("arguments and remember go only with the decision approve")
    else:
        await Ballot(fleet.settings, fleet.approvals, request.id, vote, owner).deny()
    return _shown(request, await _read(request), Reveal())


@operations.add("GET /v1/permissions", "approve")
async def list_permissions(request: Request) -> Permissions:
    """List the remembered approvals that let calls through."""
    return Permissions(await list_granted(_ledger(request), view_of(request.token)))


@operations.add("DELETE /v1/permissions/{id}", "approve")
async def revoke_permission(request: Request) -> None:
    """Revoke a remembered approval, so that the next call waits for a person again."""
    stored = await _ledger(request).approvals.read(request.id, decider_of(request.token))
    if stored is None or not may_see(request.token, stored):
        raise PermissionNotFound(f"there is no permission {request.id!r}")
    await request.fleet.approvals.revoke(request.id, by=request.token.name)


def _ledger(request: Request) -> Ledger:
    return client_for(request.fleet.settings).ledger


async def _read(request: Request) -> StoredApproval:
    return await read_approval(_ledger(request), request.id, decider_of(request.token))


def _not_found(request: Request) -> ApprovalNotFound:
    return ApprovalNotFound(f"there is no approval {request.id!r}")


def _check_reveal(request: Request, query: Reveal) -> None:
    if query.reveal and "approve" not in request.token.scopes:
        raise Refusal(403, "reveal needs a token with the scope approve")


def _shown(request: Request, stored: StoredApproval, query: Reveal) -> Approval:
    return shown(approval.Approval.of(stored, request.fleet.approvals, query.reveal), request.token)


async def _page(request: Request, listing: Listing, query: Page) -> Approvals:
    _check_reveal(request, query)
    paging = ("reveal", "tool", "limit", "after")
    filters = {name: value for name, value in asdict(query).items() if value and name not in paging}
    wanted = read_filter(listing, query.tool or None, filters, view_of(request.token))
    found = await list_stored(
        _ledger(request), wanted, query.limit + 1, query.after or None, decider_of(request.token)
    )
    page = [_shown(request, stored, query) for stored in found[: query.limit]]
    return Approvals(page, page[-1].cursor if len(found) > query.limit else None)


async def _changes(request: Request) -> Events:
    ledger, wanted, told = _ledger(request), Filter("pending", view=view_of(request.token)), None
    async with aclosing(request.fleet.approvals.changes()) as changes:
        async for _ in changes:
            await ledger.batches.poll()
            if (now := (await ledger.approvals.search.overview()).changes) != told:
                told = now
                yield event("change", {"pending": await ledger.approvals.search.count(wanted)})
            await asyncio.sleep(_EVENT_GAP_SECONDS)
