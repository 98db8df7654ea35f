"""Checks a stock chord as soon as one of the user's own tasks in its header has ended.

That task has just given the chord's keys an expiry, and so let Redis evict them. It may also be the one that
the chord's closer waits for. The ledger's timers make the same check, later, in case one is missed.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from redis import exceptions

from toolfleet_broker.celery.internals import CHORD_SIZE_SUFFIX
from toolfleet_broker.errors import FleetUnavailable
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.redis.failures import Refused
from toolfleet_broker.redis.tracking import track

_RETRY_SECONDS = 0.25
_ASK_AGAIN_SECONDS = 60
_GATHER_SECONDS = 0.005
"""After a check, so that tasks that end in a crowd share the next."""
_MOST_CHORDS = 50


class ChordWatch:
    def __init__(self, ledger: Ledger, warn: Callable[[str], None]) -> None:
        self._ledger, self._warn = ledger, warn
        self._listeners: dict[str, asyncio.Task[None]] = {}
        self._changed: set[str] = set()
        self._checker: asyncio.Task[None] | None = None

    def watch(self, prefixes: Iterable[str]) -> None:
        for prefix in prefixes:
            if prefix not in self._listeners:
                self._listeners[prefix] = asyncio.create_task(self._listen(prefix))

    async def close(self) -> None:
        tasks = [task for task in (*self._listeners.values(), self._checker) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, prefix: str) -> None:
        address = self._ledger.address
        while True:
            try:
                await track(address, prefix, self._hear)
            except (exceptions.RedisError, OSError) as error:
                failure = address.explain(error)
                is_outage = isinstance(failure, FleetUnavailable) and not isinstance(failure, Refused)
                if not is_outage:
                    self._warn(f"Redis won't say when a chord's keys change, so they are polled: {error}")
                await asyncio.sleep(_RETRY_SECONDS if is_outage else _ASK_AGAIN_SECONDS)

    def _hear(self, key: str) -> None:
        # Of a chord's keys, this is one that each of the user's tasks touches, and the fleet's calls don't.
        if key.endswith(CHORD_SIZE_SUFFIX):
            self._changed.add(key.removesuffix(CHORD_SIZE_SUFFIX))
            if self._checker is None or self._checker.done():
                self._checker = asyncio.create_task(self._check_changed())

    async def _check_changed(self) -> None:
        while changed := self._changed:
            chords = [changed.pop() for _ in range(min(len(changed), _MOST_CHORDS))]
            with suppress(FleetUnavailable, exceptions.RedisError):
                await self._ledger.messages.check_chords(chords)
            if not changed:
                await asyncio.sleep(_GATHER_SECONDS)
