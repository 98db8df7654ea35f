"""One request for a person's decision."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

import msgspec

from toolfleet_broker.ledger.records import Request


@dataclass(frozen=True)
class Approval:
    """A paused call and, once it has one, its decision. Times are epoch seconds."""

    id: str
    status: Literal["pending", "approved", "denied", "expired", "cancelled"]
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
    _desk: Any = field(repr=False, compare=False)

    def approve(self, *, by: str, arguments: Any = None, reason: str = "") -> Any:
        """Release the call. On an `AsyncFleet`, await this."""
        return self._desk.approve(self.id, by=by, arguments=arguments, reason=reason)

    def deny(self, *, by: str, reason: str = "") -> Any:
        """Settle the call as `denied`. On an `AsyncFleet`, await this."""
        return self._desk.deny(self.id, by=by, reason=reason)

    def to_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "_desk"}

    @classmethod
    def read(cls, reply: list[Any], desk: Any) -> "Approval":
        """From what `read_approval` in the scripts gives."""
        texts = [value.decode() if value else "" for value in reply]
        id, status, batch, index, lane, request, arguments, requested, expires, order, closed = texts[:11]
        by, reason, decided, edited = texts[11:]
        about = msgspec.json.decode(request, type=Request)
        return cls(
            id=id,
            status=status,  # type: ignore[arg-type]
            batch_id=batch,
            index=int(index),
            call_id=about.call_id,
            tool=lane[1:],
            description=about.description,
            arguments=msgspec.json.decode(arguments),
            identity=about.identity,
            session_id=about.session_id,
            requested_at=int(requested) / 1000,
            expires_at=int(expires) / 1000,
            by=by or None,
            reason=reason or None,
            decided_at=int(decided) / 1000 if decided else None,
            edited_arguments=msgspec.json.decode(edited) if edited else None,
            cursor=int(closed or order),
            _desk=desk,
        )
