"""What the scripts publish, and on which channels. scripts/lib/pushes.lua writes the news of batches."""

import msgspec
from msgspec import Struct

from toolfleet_broker.ledger.results import Result, read_chunks
from toolfleet_broker.ledger.store import Store


class _Listed(Struct, gc=False):
    batch: str
    sizes: list[int] | None = None


_read_listing = msgspec.json.Decoder(list[_Listed]).decode


class BatchNews(Struct, gc=False):
    batch: str
    results: list[Result] | None
    """All of them, if the batch has ended and they were small enough to send. Else it has only changed."""


def read_batch_news(message: bytes) -> list[BatchNews]:
    start = message.index(b"\n") + 1
    news = []
    for listed in _read_listing(message[:start]):
        chunks = []
        for size in listed.sizes or ():
            chunks.append(message[start : start + size])
            start += size
        news.append(BatchNews(listed.batch, read_chunks(chunks) if chunks else None))
    return news


class Pushes:
    """The channels' names."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def of_client(self, client: str) -> str:
        """Its messages are for `read_batch_news`."""
        return self._store.key(f"client:{client}")

    def of_worker(self, worker: str) -> str:
        """Each message is the id of one of its runners, which should make an exchange."""
        return self._store.key(f"worker:{worker}")

    def of_approvals(self) -> str:
        """A message says only that an approval was requested, closed or let go."""
        return self._store.key("approvals")
