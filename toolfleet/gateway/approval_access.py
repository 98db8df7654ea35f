"""What a token may see of an approval, and in whose name it votes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any

from msgspec import Meta, defstruct
from msgspec.structs import replace

from toolfleet_broker.client import approval
from toolfleet_broker.client.decision_options import ApproveOptions
from toolfleet_broker.client.tokens import Token
from toolfleet_broker.client.voting import explain_bar
from toolfleet_broker.errors import ApprovalForbidden
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.approval_records import StoredApproval
from toolfleet_broker.ledger.approval_search import View
from toolfleet_broker.ledger.approvals import Decider
from toolfleet_broker.ledger.batches import not_found
from toolfleet_broker.monitor.batch_status import BatchStatus

_PUBLIC = [each for each in fields(approval.Approval) if not each.name.startswith("_")]
_NOT_FOR_REQUESTER = "A submit token decides only the approvals that are for the requester"

Approval: Any = defstruct(
    "Approval",
    [
        *((each.name, each.type) for each in _PUBLIC),
        (
            "forbidden",
            Annotated[str | None, Meta(description="Why this token can't decide it, if it can't.")],
        ),
    ],
    namespace={"__doc__": approval.Approval.__doc__},
)


def view_of(token: Token) -> View | None:
    """None for a token that sees every approval: a delegate that no roles of its own confine."""
    if token.delegate and not token.roles:
        return None
    owner = token.id if "submit" in token.scopes else None
    return View(token.roles, owner, token.name) if _approves(token) else View(owner=owner)


def decider_of(token: Token) -> Decider:
    return Decider.of(token.name, token.roles, owner=token.id)


def may_see(token: Token, stored: StoredApproval) -> bool:
    """`stored` was read for `decider_of(token)`."""
    view = view_of(token)
    if view is None or view.owns(stored.owner) or view.has_roles(stored.read_terms().roles):
        return True
    return _approves(token) and stored.bar is None  # Its requester, who needs no role.


async def within_roles(status: BatchStatus, token: Token, ledger: Ledger) -> BatchStatus:
    """Only the calls whose latest approval the token may see. With none, the batch is not found."""
    latest = {
        call.index: span.detail for call in status.calls for span in call.timeline if span.kind == "approval"
    }
    approvals = await ledger.approvals.read_all(list(latest.values()), decider_of(token))
    calls = [status.calls[stored.index] for stored in approvals if may_see(token, stored)]
    if not calls:
        raise not_found(status.id)
    reason = status.reason if len(calls) == len(status.calls) else None
    return replace(status, calls=calls, counts=dict(Counter(call.state for call in calls)), reason=reason)


def voter(
    token: Token, stored: StoredApproval, by: str | None, roles: Sequence[str] | None
) -> ApproveOptions:
    """Who a vote is from. `by` and `roles` are what the request claims."""
    if by is not None or roles is not None:
        if not token.delegate:
            raise ApprovalForbidden("only a token made with --delegate may name `by` and `roles`")
        if by is None:
            raise ValueError("roles go with `by`, the person who has them")
        if token.roles and (foreign := sorted(set(roles or ()) - set(token.roles))):
            raise ApprovalForbidden(f"this token may not name the role {foreign[0]}")
        return {"by": by, "roles": roles or (), "via": token.name}
    if _speaks_for_requester(token, stored):
        return {"by": stored.read_request().identity or token.name, "via": token.name}
    if not _approves(token):
        raise ApprovalForbidden(_NOT_FOR_REQUESTER)
    return {"by": token.name, "roles": token.roles}


def shown(found: approval.Approval, token: Token) -> Approval:
    """An approval as this token gets it over HTTP."""
    stored = found.stored
    values = {each.name: getattr(found, each.name) for each in _PUBLIC}
    if not _approves(token):
        # It belongs to the agent's side, which is told neither notes nor others' calls.
        own = {each.batch for each in stored.similar if each.owner == token.id}
        values["similar"] = [each for each in found.similar if each.batch_id in own]
        values["votes"] = [replace(vote, note=None) for vote in found.votes]
    return Approval(**values, forbidden=_forbidden(token, stored))


def _forbidden(token: Token, stored: StoredApproval) -> str | None:
    if stored.status != "pending" or _speaks_for_requester(token, stored):
        return None
    if not _approves(token):
        return _NOT_FOR_REQUESTER
    return explain_bar(stored) or ("You have voted already" if stored.has_voted else None)


def _approves(token: Token) -> bool:
    return "approve" in token.scopes


def _speaks_for_requester(token: Token, stored: StoredApproval) -> bool:
    return stored.owner == token.id and stored.read_terms().requester
