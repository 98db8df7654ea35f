"""Finds batches again for a caller that was never given their ids."""

from collections.abc import Sequence

from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record
from toolfleet_broker.settings import ms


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


class Bookmarks:
    """Batch ids under a name. Unlike a key, a name is given after the submit, and can be taken back."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def add(self, name: str, batch_id: str, seconds: float) -> None:
        await self._store.run("bookmarks/add", _Entry(name, batch_id, ms(seconds)), Nothing)

    async def batches(self, name: str, limit: int) -> Sequence[str]:
        """The oldest first."""
        return (await self._store.run("bookmarks/read", _Query(name, limit), _Batches)).batches

    async def remove(self, name: str, batch_id: str) -> bool:
        """Whether it was still there."""
        return (await self._store.run("bookmarks/remove", _Entry(name, batch_id), _Removal)).removed
