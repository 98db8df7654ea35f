"""Time limits that count a call's own time, and cost little for work which ends quickly."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from pathlib import Path

TICK = 0.1
_LATE = 0.01
"""How late a tick may come before the loop counts as stalled."""
_MOST_SLOWDOWN = 20


class Timeouts:
    """At most one limit a callback. Only one that is short, or lasts until the next tick, gets a timer.

    `on_tick` is told, ten times a second, by when a loop that is not stalled will tick again.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, on_tick: Callable[[float], None] | None = None
    ) -> None:
        self.loop = loop
        self._on_tick = on_tick
        self._new: dict[Callable[[], None], tuple[float, Context]] = {}
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._clock = (time.monotonic() + TICK + _LATE, 0.0)
        """When the next tick is due, and the seconds of all stalls before it. Threads read both at once."""
        self._ticker = loop.call_later(TICK, self._tick)

    def close(self) -> None:
        self._ticker.cancel()

    def now(self) -> float:
        """A clock that stands still while the loop is stalled, since no waiting call can go on then."""
        (due, stalled), now = self._clock, time.monotonic()
        return (now if now < due else due) - stalled

    def stalled_since(self) -> float | None:
        """On the monotonic clock, if the loop is stalled now."""
        due, _ = self._clock
        return due if time.monotonic() > due else None

    def set(self, expire: Callable[[], None], seconds: float) -> float:
        """Call `expire` after `seconds`, in place of its earlier limit. Returns `now()`."""
        if self._timers and (timer := self._timers.pop(expire, None)):
            timer.cancel()
        (due, stalled), now = self._clock, time.monotonic()
        if seconds > 2 * TICK:
            self._new[expire] = now + seconds, copy_context()
        else:
            self._new.pop(expire, None)
            self._timers[expire] = self.loop.call_later(seconds, expire)
        return (now if now < due else due) - stalled

    def clear(self, expire: Callable[[], None]) -> None:
        if self._new.pop(expire, None) is None and (timer := self._timers.pop(expire, None)):
            timer.cancel()

    def _tick(self) -> None:
        (due, stalled), now = self._clock, time.monotonic()
        self._clock = (now + TICK + _LATE, stalled + max(0.0, now - due))
        self._ticker = self.loop.call_later(TICK, self._tick)
        new, self._new = self._new, {}
        for expire, (at, context) in new.items():
            self._timers[expire] = self.loop.call_later(at - now, expire, context=context)
        if self._on_tick:
            self._on_tick(now + TICK + _LATE)


class ThreadTime:
    """The time of the thread that makes this, without its waits for the GIL or for a core."""

    __slots__ = ("_clock", "_native_id", "_own_cpu", "_process_cpu", "_started")

    def __init__(self) -> None:
        self._native_id = threading.get_native_id()
        # macOS has no clock for another thread, so there a thread's waits for the GIL count as its own.
        has_clock = hasattr(time, "pthread_getcpuclockid")
        self._clock = time.pthread_getcpuclockid(threading.get_ident()) if has_clock else None
        self._started, self._process_cpu, self._own_cpu = (
            time.monotonic(),
            time.process_time(),
            time.thread_time(),
        )

    def cpu_here(self) -> float:
        """The CPU time so far. Only the thread itself may ask."""
        return time.thread_time() - self._own_cpu

    def elapsed(self, unstalled: float) -> float:
        """The seconds so far, given those in which the event loop was not stalled."""
        if self._clock is None:
            return unstalled
        try:
            own = time.clock_gettime(self._clock) - self._own_cpu
        except OSError:  # The thread has finished and gone.
            return unstalled
        others = time.process_time() - self._process_cpu - own
        # For each turn that it took, a thread waited for at most one turn of every other.
        waited = min(others, own * (threading.active_count() - 1))
        wanted_a_core = (own + waited) * self._slowdown()
        return max(own, min(unstalled, time.monotonic() - self._started - wanted_a_core + own))

    def _slowdown(self) -> float:
        """How many seconds a second of CPU has taken this thread, on a machine that may be overloaded."""
        with suppress(OSError, ZeroDivisionError):
            running, queued, _ = Path(f"/proc/self/task/{self._native_id}/schedstat").read_text().split()
            return min(1 + int(queued) / int(running), _MOST_SLOWDOWN)
        return 1
