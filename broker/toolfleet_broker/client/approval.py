"""One request for a person's decision."""

from dataclasses import dataclass, field, fields
from typing import Any

import msgspec

from toolfleet_broker.ledger.approvals import ApprovalStatus, StoredApproval
from toolfleet_broker.ledger.results import CAUSES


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
    """As validated for the tool, and as they were requested."""
    identity: str | None
    session_id: str | None
    requested_at: float
    expires_at: float
    by: str | None
    reason: str | None
    decided_at: float | None
    edited_arguments: dict[str, Any] | None
    """What ran instead, if the approver changed them."""
    cursor: int
    """Pass it as `after` to get the next page of the listing that this came from."""
    _approvals: Any = field(repr=False, compare=False)

    def approve(self, *, by: str, arguments: Any = None, reason: str = "") -> Any:
        """Release the call. On an `AsyncFleet`, await this."""
        return self._approvals.approve(self.id, by=by, arguments=arguments, reason=reason)

    def deny(self, *, by: str, reason: str = "") -> Any:
        """Settle the call as `denied`. On an `AsyncFleet`, await this."""
        return self._approvals.deny(self.id, by=by, reason=reason)

    def to_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "_approvals"}

    @classmethod
    def of(cls, stored: StoredApproval, approvals: Any) -> "Approval":
        request = stored.read_request()
        return cls(
            id=stored.id,
            status=stored.status,
            batch_id=stored.batch,
            index=stored.index,
            call_id=request.call_id,
            tool=stored.tool,
            description=request.description,
            arguments=msgspec.json.decode(stored.arguments.data),
            identity=request.identity,
            session_id=request.session_id,
            requested_at=stored.requested / 1000,
            expires_at=stored.expires / 1000,
            by=stored.by or None,
            reason=CAUSES[stored.cause] if stored.cause else stored.reason or None,
            decided_at=stored.decided / 1000 if stored.decided else None,
            edited_arguments=msgspec.json.decode(stored.edited.data) if stored.edited else None,
            cursor=stored.closed or stored.order,
            _approvals=approvals,
        )
