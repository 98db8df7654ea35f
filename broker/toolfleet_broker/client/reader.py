"""Reads a batch's results out of the ledger, a page at a time."""

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.batches import Watch
from toolfleet_broker.ledger.results import Head, Result


class Reader:
    """Remembers how far it has read, but not the results. They come in the order in which they settled."""

    def __init__(self, ledger: Ledger, batch_id: str, head: Head | None = None) -> None:
        self.caught_up = False
        """Whether the last page had all the results that there were."""
        self._ledger, self._id, self._head = ledger, batch_id, head
        self._chunks = 0
        self._seen: set[int] = set()

    @property
    def head(self) -> Head:
        assert self._head is not None, "nothing has been read yet"
        return self._head

    @property
    def done(self) -> bool:
        return self._head is not None and len(self._seen) == len(self._head.calls)

    async def read_page(self, watch: Watch | None = None) -> list[Result]:
        """Some results that were not read before."""
        skip = self._chunks
        page = await self._ledger.batches.read(self._id, skip, self._head is None, watch)
        self._head = self._head or page.read_head(self._id)
        new = [result for result in page.results() if result.index not in self._seen]
        self._seen.update([result.index for result in new])
        self._chunks += len(page.chunks.items)
        self.caught_up = self._chunks >= page.total_chunks
        if self.caught_up and skip and page.settled > len(self._seen):
            # A failover lost chunks that were read, and other results have taken their numbers.
            self._chunks, self.caught_up = 0, False
        return new

    async def read(self, watch: Watch | None = None) -> list[Result]:
        """All the results that were not read before."""
        results = await self.read_page(watch)
        while not self.caught_up:
            results += await self.read_page(watch)
        return results
