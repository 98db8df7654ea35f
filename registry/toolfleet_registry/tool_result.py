"""How one call ended."""

from typing import Any, Literal

import msgspec

from toolfleet_registry.media import File, Image

Status = Literal["ok", "invalid", "error", "timeout", "denied", "auth_required", "cancelled", "lost"]


class ToolResult(msgspec.Struct, frozen=True):
    """How one call ended. Times are epoch seconds; `started_at` is that of the first attempt."""

    id: str
    name: str
    status: Status
    content: str
    value: Any = None
    attempts: int = 0
    truncated: bool = False
    index: int = 0
    submitted_at: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    kind: str = ""
    """The call's `kind`, which decides the form of the reply."""
    media: tuple[Image | File, ...] = ()
    duplicate_of: str | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def duration(self) -> float | None:
        """Seconds from the start of the first attempt to the result."""
        return self.finished_at - self.started_at if self.started_at and self.finished_at else None

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON values, with each medium's data in base64."""
        media = [msgspec.to_builtins(medium) for medium in self.media]
        return msgspec.structs.asdict(self) | {"media": media}
