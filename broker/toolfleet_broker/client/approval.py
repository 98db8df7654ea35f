"""One request for people's decision, and its parts."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Unpack

import msgspec
from msgspec import Struct

from toolfleet_broker.client.decision_options import ApproveOptions, DenyOptions
from toolfleet_broker.ledger.approval_records import (
    ApprovalStatus,
    OutcomeStatus,
    StoredApproval,
    StoredVote,
)
from toolfleet_broker.ledger.results import CAUSES, Ending
from toolfleet_broker.ledger.wire import Text
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.tools.shown import Path, Shown
from toolfleet_registry.tools.verdicts import ApprovalTerms


class Vote(Struct, frozen=True):
    """One person's answer."""

    by: str | None
    """None once that identity has been erased."""
    via: str | None
    """The token that voted in their name."""
    roles: list[str]
    decision: Literal["approve", "deny"]
    reason: str | None
    note: str | None
    at: float
    arguments: dict[str, Any] | None
    """Their edit, if they made one."""
    remember: bool
    void: bool
    """It does not count: a later edit changed the call, or their own edit brought stricter terms."""


class SimilarCall(Struct, frozen=True):
    """Another call with the same tool, identity and arguments."""

    approval_id: str | None
    """None if its policy approved it, and nobody was asked."""
    batch_id: str
    index: int
    status: ApprovalStatus
    requested_at: float
    outcome: OutcomeStatus | None


class CallOutcome(Struct, frozen=True):
    """How the call ended. `paused` says that it would have run with other arguments, and asked again."""

    status: OutcomeStatus
    content: str | None
    """The start of what the model was told."""
    finished_at: float


class Permission(Struct, frozen=True):
    """A remembered approval, which lets later calls through. `id` is that approval's."""

    id: str
    tool: str
    identity: str | None
    session_id: str | None
    by: str | None
    granted_at: float
    expires_at: float

    @classmethod
    def of(cls, stored: StoredApproval) -> "Permission":
        request = stored.read_request()
        granted, expires = (stored.decided or 0) / 1000, (stored.remembered_until or 0) / 1000
        return cls(stored.id, stored.tool, request.identity, request.session_id, stored.by, granted, expires)


@dataclass(frozen=True)
class Approval:
    """A paused call and, once it has one, its decision. Times are epoch seconds."""

    id: str
    status: ApprovalStatus
    batch_id: str
    index: int
    call_id: str
    tool: str
    description: str
    arguments: dict[str, Any]
    """As validated for the tool, and as they were requested. Secrets are masked until `revealed`."""
    secrets: list[list[str | int]]
    """The path of each secret in the arguments."""
    identity: str | None
    session_id: str | None
    why: str
    terms: ApprovalTerms
    requested_at: float
    expires_at: float
    votes: list[Vote]
    revision: int
    """How many edits there have been."""
    edited_arguments: dict[str, Any] | None
    """What runs instead, if an approver changed them."""
    by: str | None
    """Whose vote closed it."""
    reason: str | None
    decided_at: float | None
    remembered_from: str | None
    """The approval whose permission let this call through, and whose votes these are."""
    remembered_until: float | None
    """When the permission that this one granted ends, or was revoked."""
    in_doubt: bool
    """Redis may have lost a decision on it, so the call may have run already."""
    erased_at: float | None
    similar: list[SimilarCall] = field(compare=False)
    outcome: CallOutcome | None = field(compare=False)
    cursor: int
    """Pass it as `after` to get the next page of the listing that this came from."""
    _stored: StoredApproval = field(repr=False, compare=False)
    _approvals: Any = field(repr=False, compare=False)

    def approve(self, **options: Unpack[ApproveOptions]) -> Any:
        """Vote for the call as this object shows it. On an `AsyncFleet`, await this."""
        options.setdefault("revision", self.revision)
        return self._approvals.approve(self.id, **options)

    def deny(self, **options: Unpack[DenyOptions]) -> Any:
        """Settle the call as `denied`. On an `AsyncFleet`, await this."""
        return self._approvals.deny(self.id, **options)

    @property
    def stored(self) -> StoredApproval:
        """The ledger's record, for toolfleet's own use."""
        return self._stored

    def revealed(self) -> "Approval":
        """A copy with the values of its secrets."""
        return Approval.of(self._stored, self._approvals, reveal=True)

    def to_dict(self) -> dict[str, Any]:
        public = {each.name: getattr(self, each.name) for each in fields(self) if each.name[0] != "_"}
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(public))
        return plain

    @classmethod
    def of(cls, stored: StoredApproval, approvals: Any, reveal: bool = False) -> "Approval":
        request, secrets = stored.read_request(), stored.read_secrets()
        masked = [] if reveal else secrets

        def arguments(text: Text | None) -> dict[str, Any] | None:
            return Shown(msgspec.json.decode(text.data), masked).masked() if text else None

        return cls(
            id=stored.id,
            status=stored.status,
            batch_id=stored.batch,
            index=stored.index,
            call_id=request.call_id,
            tool=stored.tool,
            description=request.description,
            arguments=arguments(stored.arguments) or {},
            secrets=[list(path) for path in secrets],
            identity=request.identity,
            session_id=request.session_id,
            why=request.why,
            terms=stored.read_terms(),
            requested_at=stored.requested / 1000,
            expires_at=stored.expires / 1000,
            votes=[_vote(vote, masked) for vote in stored.votes],
            revision=stored.revision,
            edited_arguments=arguments(stored.edited),
            by=stored.by or None,
            reason=CAUSES[stored.cause] if stored.cause else stored.reason or None,
            decided_at=_seconds(stored.decided),
            remembered_from=stored.remembered_from,
            remembered_until=_seconds(stored.remembered_until),
            in_doubt=stored.in_doubt,
            erased_at=_seconds(stored.erased),
            similar=[
                SimilarCall(each.id, each.batch, each.index, each.status, each.requested / 1000, each.outcome)
                for each in stored.similar
            ],
            outcome=_outcome(stored),
            cursor=stored.closed or stored.order,
            _stored=stored,
            _approvals=approvals,
        )


class ApprovalConflict(ToolfleetError):
    """Another decision or an edit came first, or may have. `approval` is what stands."""

    def __init__(self, approval: Approval, problem: str | None = None) -> None:
        who = f" by {approval.by}" if approval.by else ""
        edit = " with edited arguments" if approval.edited_arguments is not None else ""
        why = f": {approval.reason}" if approval.reason else ""
        super().__init__(
            f"approval {approval.id} {problem or f'was already {approval.status}{who}{edit}{why}'}"
        )
        self.approval = approval


def _seconds(stamp: int | None) -> float | None:
    return stamp / 1000 if stamp else None


def _vote(vote: StoredVote, masked: list[Path]) -> Vote:
    remarks = vote.read_remarks()
    return Vote(
        by=vote.by,
        via=vote.via,
        roles=list(vote.roles),
        decision=vote.decision,
        reason=remarks.reason or None,
        note=remarks.note or None,
        at=vote.at / 1000,
        arguments=remarks.arguments and Shown(remarks.arguments, masked).masked(),
        remember=vote.remember,
        void=vote.void,
    )


def _outcome(stored: StoredApproval) -> CallOutcome | None:
    if stored.outcome and stored.finished:
        content = stored.summary.data.decode() if stored.summary else None
        return CallOutcome(stored.outcome, content, stored.finished / 1000)
    if stored.status == "approved" or not stored.decided:
        return None
    status: Literal["cancelled", "denied"] = "cancelled" if stored.status == "cancelled" else "denied"
    ending = Ending(
        stored.index, status, stored.cause or status, stored.decided, stored.reason, in_doubt=stored.doubted
    )
    return CallOutcome(status, None if stored.erased else ending.as_result().content, stored.decided / 1000)
