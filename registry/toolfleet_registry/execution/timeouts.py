"""Time limits that cost nothing for work which ends before it first waits."""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context, copy_context


class Timeouts:
    """At most one limit a callback. A timer is made only for those that outlast a turn of the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._new: dict[Callable[[], None], tuple[float, Context]] = {}
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._arming = False

    def set(self, expire: Callable[[], None], seconds: float | None) -> None:
        """Call `expire` after `seconds`, in place of its earlier limit. None is no limit."""
        if timer := self._timers.pop(expire, None):
            timer.cancel()
        if not seconds:
            self._new.pop(expire, None)
            return
        self._new[expire] = time.monotonic() + seconds, copy_context()
        if not self._arming:
            self._arming = True
            self.loop.call_soon(self._arm)

    def _arm(self) -> None:
        new, self._new, self._arming, now = self._new, {}, False, time.monotonic()
        for expire, (at, context) in new.items():
            self._timers[expire] = self.loop.call_later(at - now, expire, context=context)
