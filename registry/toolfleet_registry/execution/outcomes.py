"""How an attempt can end, and whether another follows."""

import random
from typing import Any, Literal

import msgspec

from toolfleet_registry.context import StateChanges
from toolfleet_registry.limits import MAX_CRASHES
from toolfleet_registry.media import Media
from toolfleet_registry.results import Status

FIRST_BACK_OFF = 0.2
LONGEST_BACK_OFF = 60.0


class Outcome(msgspec.Struct):
    """The end of one attempt. `content`, `value` and `truncated` are as `render` gives them."""

    status: Status | Literal["paused"]
    content: str | None = None
    value: bytes = b"null"
    truncated: bool = False
    ran: bool = False
    """Whether this counts as an attempt."""
    retry_in: float | None = None
    crashed: bool = False
    changes: StateChanges | None = None
    error: BaseException | None = None
    arguments: Any = None
    """When paused: the validated arguments, as an approver should see them."""
    digest: str | None = None
    """Of the arguments that were paused, or that passed the gate."""
    media: tuple[Media, ...] = ()


def invalid(problem: object) -> Outcome:
    return Outcome("invalid", f"Error: {problem}")


def denied(reason: str) -> Outcome:
    return Outcome("denied", f"The call was not approved: {reason}")


def back_off(attempt: int) -> float:
    """Seconds to wait after the given attempt failed."""
    return min(FIRST_BACK_OFF * 2.0 ** min(attempt - 1, 16), LONGEST_BACK_OFF) * random.uniform(0.5, 1)


def after_crash(what: str, *, attempt: int, crashes: int, retries: int, idempotent: bool) -> Outcome:
    """The outcome of an attempt whose process died. `crashes` counts the earlier ones."""
    again = (idempotent or attempt <= retries) and crashes + 1 < MAX_CRASHES
    times = f" ({crashes + 1} times)" if crashes else ""
    content = f"Error: the call was lost: {what}{times}. The tool may have run, and its effect is unknown."
    return Outcome("lost", content, ran=True, crashed=True, retry_in=0 if again else None)
