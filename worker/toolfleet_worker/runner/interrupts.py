"""Finds the call that blocks a runner's event loop, and interrupts it once its time is up.

While the loop is stalled the supervisor sends a signal ten times a second, as Celery does for a soft time
limit. The handler runs on top of whatever blocks, and charges the time to that call alone.
"""

import asyncio
import logging
import signal
import sysconfig
import time
import traceback
from contextvars import ContextVar
from types import FrameType

from toolfleet_registry.execution.attempt import Attempt
from toolfleet_registry.execution.timeouts import TICK, Timeouts

SAMPLE_SIGNAL = signal.SIGUSR1
_WARN_AFTER = 1.0
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_BOOKKEEPING = (
    "toolfleet_worker.",
    "toolfleet_registry.execution.attempt",
    "toolfleet_registry.execution.time",
)

current_attempt: ContextVar[Attempt] = ContextVar("toolfleet_attempt")

log = logging.getLogger("toolfleet.worker")


class Interrupts:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._sampled_at = 0.0
        self._blocker: tuple[float, int] | None = None
        self._blocked_for = 0.0

    def install(self) -> None:
        signal.signal(SAMPLE_SIGNAL, self._sample)

    def _sample(self, _: int, frame: FrameType | None) -> None:
        stalled_since, now = self._timeouts.stalled_since(), time.monotonic()
        if stalled_since is None or frame is None or _is_bookkeeping(frame):
            return
        # A longer gap means that Python could not run at all, which need not be this call's doing.
        seconds = min(now - max(stalled_since, self._sampled_at), 3 * TICK)
        attempt, self._sampled_at = current_attempt.get(None), now
        blocker = (stalled_since, id(attempt))
        before = self._blocked_for if blocker == self._blocker else 0
        self._blocker, self._blocked_for = blocker, before + seconds
        if attempt is not None and self._is_out_of_time(attempt, seconds):
            _log("is interrupted, because it ran out of time while it blocked the event loop", attempt, frame)
            raise asyncio.CancelledError
        if before < _WARN_AFTER <= self._blocked_for:
            _log(f"has blocked the event loop for {_WARN_AFTER:g} s", attempt, frame)

    def _is_out_of_time(self, attempt: Attempt, seconds: float) -> bool:
        if attempt.ended:  # This is its clean-up, or a task that it left behind.
            return self._blocked_for > (attempt.terms.timeout or float("inf"))
        return attempt.charge(seconds)


def _is_bookkeeping(frame: FrameType) -> bool:
    """Whether this is the runner's own code, which an exception from outside would leave half done."""
    if str(frame.f_globals.get("__name__")).startswith(_BOOKKEEPING):
        return True
    try:
        in_task = asyncio.current_task() is not None
    except RuntimeError:
        return True
    return not in_task or any(each.f_code is _END for each, _ in traceback.walk_stack(frame))


_END = Attempt._end.__code__


def _log(what: str, attempt: Attempt | None, frame: FrameType) -> None:
    stack = traceback.extract_stack(frame)
    own = [each for each in stack if not each.filename.startswith(_LIBRARIES)]
    line = (own or stack)[-1]
    log.warning(
        "%s %s, at %s:%s. Await an async library there, or make the tool a plain `def`\n%s",
        f"tool {attempt.tool.name}" if attempt else "a background task",
        what,
        line.filename,
        line.lineno,
        "".join(traceback.format_list(stack[-12:])).rstrip(),
    )
