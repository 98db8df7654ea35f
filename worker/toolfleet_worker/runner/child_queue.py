"""Lets a runner claim `process=True` calls a few milliseconds before a child is free for them.

Otherwise each quick call would cost an exchange of its own. A call that waits longer than expected is
handed back, so a worker still keeps only what it can start now.
"""

import asyncio
import time

from toolfleet_worker.runner.attempts import ClaimedAttempt

_AHEAD_SECONDS = 0.005
_MOST_AHEAD = 64
_LONGEST_WAIT = 0.05


class ChildQueue:
    def __init__(self, children: int) -> None:
        self._children, self._free = children, asyncio.Semaphore(children)
        self._waiting_since: dict[ClaimedAttempt, float] = {}
        self._running_since: dict[ClaimedAttempt, float] = {}
        self._usual_seconds = _LONGEST_WAIT

    @property
    def ahead(self) -> int:
        """How many calls to claim beyond the free children."""
        return min(self._children * int(_AHEAD_SECONDS / self._usual_seconds), _MOST_AHEAD)

    async def enter(self, attempt: ClaimedAttempt) -> None:
        """Wait for a child."""
        self._waiting_since[attempt] = time.monotonic()
        try:
            await self._free.acquire()
        finally:
            del self._waiting_since[attempt]
        self._running_since[attempt] = time.monotonic()

    def leave(self, attempt: ClaimedAttempt) -> None:
        if (since := self._running_since.pop(attempt, None)) is not None:
            self._free.release()
            seconds = min(time.monotonic() - since, _LONGEST_WAIT)
            self._usual_seconds += (seconds - self._usual_seconds) / 8

    def overdue(self) -> list[ClaimedAttempt]:
        """The calls to hand back. If there are any, no more are claimed ahead until calls are quick again."""
        before = time.monotonic() - _LONGEST_WAIT
        if late := [attempt for attempt, since in self._waiting_since.items() if since < before]:
            self._usual_seconds = _LONGEST_WAIT
        return late
