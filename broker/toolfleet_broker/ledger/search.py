"""Finding calls, and reading all that is stored about them."""

import bisect
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec import Struct

from toolfleet_broker.ledger.batches import ResultsPage, Standing, StoredHead, read_standing
from toolfleet_broker.ledger.records import StoredCall
from toolfleet_broker.ledger.results import Result, read_chunks
from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Record, Text
from toolfleet_registry.execution.gate import Grant

PLACES_A_SECOND = 1_000_000
"""See scripts/lib/listings.lua."""

_LIVE = {"running", "retrying", "awaiting_approval"}
_LIVE_A_STEP = 200
_GATHERED_A_STEP = 1000
"""Gathering this many live calls takes about as long as one step of a walk."""


class Resolution(Struct, frozen=True):
    """An operator's word that a failed call has been dealt with."""

    by: str
    note: str
    at: float


_read_call = msgspec.json.Decoder(StoredCall).decode
_read_grant = msgspec.json.Decoder(Grant).decode
_read_resolution = msgspec.json.Decoder(Resolution).decode


class Position(Record):
    """Where a search goes on: at the batch with this place, and its calls below the index `below`."""

    place: str
    below: int | None = None


class _Listed(Record):
    id: str
    place: int


class _Live(Record):
    """The next of the batches that scripts/search/live.lua found, and how many of those are left in all."""

    batches: Sequence[_Listed]
    size: int


class _Source(Record):
    status: str
    key: str
    size: int


class _ReadLive(Record):
    statuses: dict[str, bool] | None = None
    source: _Source | None = None
    cursor: str | None = None


class _LiveReply(Record):
    sources: Sequence[_Source] = ()
    batches: Sequence[_Listed] = ()
    cursor: str = "0"


class Query(Record):
    """The identity and the session are digests. Places are text, which Lua does not round."""

    start: Position
    oldest: str
    most: int
    """It stops once it has found this many, or a few more."""
    identity: str | None = None
    session: str | None = None
    tool: str | None = None
    statuses: dict[str, bool] | None = None
    only_count: bool = False
    live: _Live | None = None


class Hit(Record):
    batch: str
    indexes: list[int]


class Found(Record):
    """See scripts/search/find.lua."""

    count: int
    left: int
    hits: Sequence[Hit] = ()
    next: Position | None = None


class CallRecords(Record):
    index: int
    tool: str
    kept: bool = False
    """Whether it is among the kept failures."""
    holds_values: bool = False
    """Whether its `unique_by` values stayed taken, if it began."""
    in_doubt: bool = False
    """Whether it may have run, or been made again, in a time that Redis has lost."""
    is_old: bool = False
    """Whether it failed under format 1."""
    worker: str | None = None
    replayed: str | None = None
    resent: str | None = None
    """The batch with which its agent made it again."""
    resolution: Text | None = None
    call: Text | None = None
    grant: Text | None = None
    state: Text | None = None
    log: Text | None = None
    progress: Text | None = None

    @property
    def is_unfinished(self) -> bool:
        return bool(self.call) and not self.kept

    def read_call(self) -> StoredCall | None:
        return _read_call(self.call.data) if self.call else None

    def read_grant(self) -> Grant | None:
        return _read_grant(self.grant.data) if self.grant else None

    def read_standing(self) -> Standing:
        return read_standing(*(text.data if text else None for text in (self.state, self.log, self.progress)))

    def read_resolution(self) -> Resolution | None:
        return _read_resolution(self.resolution.data) if self.resolution else None


class StoredCalls(Record):
    place: str
    calls: list[CallRecords]
    owner: str | None = None
    chunks: Sequence[Text] = ()
    head: StoredHead | None = None
    page: ResultsPage | None = None

    def results(self) -> list[Result]:
        """Those of the kept failures among the calls, and perhaps others."""
        return read_chunks(chunk.data for chunk in self.chunks) + (self.page.results() if self.page else [])


class _Read(Record):
    batch: str
    indexes: Sequence[int]
    with_head: bool


class _ReadReply(Record):
    found: StoredCalls | None = None


def _place_of(batch: _Listed) -> int:
    return batch.place


def _next_live(live: list[_Listed], query: Query) -> _Live:
    first = bisect.bisect_left(live, int(query.oldest), key=_place_of)
    stop = max(bisect.bisect_right(live, int(query.start.place), key=_place_of), first)
    return _Live(live[max(first, stop - _LIVE_A_STEP) : stop][::-1], stop - first)


class Search:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def find(self, query: Query) -> AsyncIterator[Found]:
        """A search, in short steps. The caller may change `query.most` between them.

        A call in a `_LIVE` status may lie behind a long queue. So once the walk has taken as long as it would
        to gather the batches of all such calls, it goes on among those alone.
        """
        statuses, steps, sources, live = query.statuses or {}, 0, None, None
        can_gather = bool(_LIVE & statuses.keys()) and not {"ok", "queued"} & statuses.keys()
        while True:
            query.live = None if live is None else _next_live(live, query)
            yield (found := await self._store.run("search/find", query, Found))
            if found.next is None:
                return
            query.start, steps = found.next, steps + 1
            if can_gather and live is None:
                sources = (await self._read_live(_ReadLive(statuses))).sources if sources is None else sources
                if sum(each.size for each in sources) < min(steps * _GATHERED_A_STEP, found.left):
                    live = await self._gather(statuses)

    async def _gather(self, statuses: dict[str, bool]) -> list[_Listed]:
        """Oldest first."""
        found: dict[str, _Listed] = {}
        for source in (await self._read_live(_ReadLive(statuses))).sources:
            request = _ReadLive(source=source, cursor="0")
            while True:
                page = await self._read_live(request)
                found |= {batch.id: batch for batch in page.batches}
                if page.cursor == "0":
                    break
                request.cursor = page.cursor
        return sorted(found.values(), key=_place_of)

    async def _read_live(self, request: _ReadLive) -> _LiveReply:
        return await self._store.run("search/live", request, _LiveReply)

    async def read(self, batch_id: str, indexes: Sequence[int], with_head: bool) -> StoredCalls | None:
        """The first of these calls, whose indexes descend. None if nothing is kept of the batch."""
        request = _Read(batch_id, indexes[:200], with_head)
        return (await self._store.run("search/read", request, _ReadReply)).found
