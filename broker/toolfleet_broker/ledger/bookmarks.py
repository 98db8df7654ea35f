"""Finds batches again for a caller that was never given their ids."""

import asyncio
from collections.abc import Sequence

from toolfleet_broker.ledger.store import Confirmable, Store
from toolfleet_broker.ledger.wire import Record
from toolfleet_broker.settings import ms

_LOOK_AGAIN_SECONDS = 0.1


class _Entry(Record):
    name: str
    batch: str
    ttl: int = 0


class _Removal(Record):
    removed: bool = False


class _Query(Record):
    name: str
    limit: int


class _Batches(Record):
    batches: Sequence[str] = ()
    awaits_witnesses: bool = False


class Bookmarks:
    """Batch ids under a name. Unlike a key, a name is given after the submit, and can be taken back."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def add(self, name: str, batch_id: str, seconds: float) -> None:
        await self._store.run_confirmed("bookmarks/add", _Entry(name, batch_id, ms(seconds)), Confirmable)

    async def batches(self, name: str, limit: int) -> Sequence[str]:
        """The oldest first. After a loss of writes it waits for the witnesses, who may restore some."""
        while True:
            found = await self._store.run("bookmarks/read", _Query(name, limit), _Batches)
            if not found.awaits_witnesses:
                return found.batches
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def remove(self, name: str, batch_id: str) -> bool:
        """Whether it was still there."""
        return (await self._store.run("bookmarks/remove", _Entry(name, batch_id), _Removal)).removed
