"""The steps of erasing an identity. client/erasure.py puts them in order."""

import hashlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Literal

import msgspec

from toolfleet_broker.ledger.clues import priority_lists
from toolfleet_broker.ledger.followups import Followup, TaskAnswer, Then, read_followup
from toolfleet_broker.ledger.labels import name_digest
from toolfleet_broker.ledger.messages import ListKey, Source
from toolfleet_broker.ledger.new_batch import followup_call
from toolfleet_broker.ledger.records import StoredCall
from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record, Text, Texts

ItemKind = Literal["part", "reply"]
"""A result in a chord that waits for other tasks, or in a sender's queue of RPC replies."""

_PAGE, _A_SCAN = 200, 2000


class _EraseBatches(Record):
    identity: str
    newest: str


class ErasedBatches(Record):
    batches: int
    calls: int
    followed: Sequence[str] = ()
    more: bool = False


class _ReadUndelivered(Record):
    identity: str
    cursor: str


class _Undelivered(Record):
    cursor: str
    batches: Sequence[str] = ()


class _Batch(Record):
    batch: str


class _StoredFollowup(Record):
    name: str
    call: Text


class _StoredFollowups(Record):
    calls: int
    followups: Sequence[_StoredFollowup] = ()


class BlankFollowup(Record):
    name: str
    call: Text
    writes_to_redis: bool


class _Blank(Record):
    batch: str
    followups: Sequence[BlankFollowup]


class _Blanked(Record):
    blanked: bool = False
    more: bool = False


class _EraseCopies(Record):
    identity: str
    own_db: int


class _More(Record):
    more: bool = False


class _ReadItems(Record):
    key: str
    db: int
    own_db: int
    first: int


class _Items(Record):
    items: Texts | None = None


class _ReplaceItem(Record):
    key: str
    db: int
    own_db: int
    position: int
    old: Text
    new: Text


class _ItemPlace(msgspec.Struct, array_like=True):
    """See scripts/lib/copies.lua."""

    kind: ItemKind
    db: int
    own_db: int
    key: str
    digest: str


class _ReadTaken(Record):
    cursor: str


class TakenMessage(Record):
    number: str
    text: Text
    due: int
    """When it is brought again, in ms: at its task's time, or as a worker's lease of it ends."""


class TakenMessages(Record):
    now: int
    cursor: str
    messages: Sequence[TakenMessage] = ()


class _ReplaceTaken(Record):
    number: str
    text: Text
    is_due: bool


class Erasing:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._own_db = store.connection.address.db

    async def erase_batches(self, identity: str, newest: int) -> ErasedBatches:
        """One step. See scripts/erasure/batches.lua."""
        request = _EraseBatches(name_digest(identity), str(newest))
        return await self._store.run("erasure/batches", request, ErasedBatches)

    async def undelivered(self, identity: str) -> AsyncIterator[str]:
        """The finished batches whose follow-ups have yet to deliver their results."""
        request = _ReadUndelivered(name_digest(identity), "0")
        while True:
            page = await self._store.run("erasure/read_undelivered", request, _Undelivered)
            for batch_id in page.batches:
                yield batch_id
            if page.cursor == "0":
                return
            request.cursor = page.cursor

    async def read_followups(self, batch_id: str) -> tuple[int, dict[str, Followup]]:
        """How many calls the batch has, and its follow-ups by name."""
        stored = await self._store.run("erasure/read_followups", _Batch(batch_id), _StoredFollowups)
        return stored.calls, {
            each.name: read_followup(msgspec.json.decode(each.call.data, type=StoredCall).arguments)
            for each in stored.followups
        }

    async def blank_batch(self, batch_id: str, followups: Mapping[str, Followup]) -> bool:
        """Returns whether there was anything to blank. See scripts/erasure/blank_batch.lua."""
        blanks = [
            BlankFollowup(name, Text(followup_call(each)), _writes_to_redis(each))
            for name, each in followups.items()
        ]
        blanked, step = False, _Blanked(more=True)
        while step.more:
            step = await self._store.run("erasure/blank_batch", _Blank(batch_id, blanks), _Blanked)
            blanked = blanked or step.blanked
        return blanked

    async def erase_copies(self, identity: str) -> None:
        request = _EraseCopies(name_digest(identity), self._own_db)
        while (await self._store.run("erasure/copies", request, _More)).more:
            pass

    async def erase_passes(self, identity: str) -> None:
        """See scripts/lib/passes.lua. The new hash comes first, since it may become the old one meanwhile."""
        for key in ("passes:new", "passes:old"):
            async for fields in self._scan("HSCAN", key, f"{name_digest(identity)}:*"):
                await self._store.command("HDEL", key, *fields)

    async def replace_results(self, identity: str, blank: Callable[[ItemKind, bytes], bytes]) -> None:
        """Pass each of the identity's results that is in one of Celery's lists through `blank`."""
        noted = f"copies:{name_digest(identity)}:items"
        places = [place async for page in self._scan("ZSCAN", noted, "*") for place in page]
        wanted = defaultdict[tuple[ItemKind, ListKey], set[str]](set)
        for place in (msgspec.json.decode(each, type=_ItemPlace) for each in places):
            wanted[place.kind, ListKey(place.key, place.db)].add(place.digest)
        for (kind, listed), digests in wanted.items():
            # All are found first, since replacing a part can change the order of those with no index.
            found = [
                (position, item) async for position, item in self._items(listed) if _sha1(item) in digests
            ]
            for position, item in found:
                await self._replace(listed, position, item, blank(kind, item))
        for first in range(0, len(places), _PAGE):
            await self._store.command("ZREM", noted, *places[first : first + _PAGE])

    async def replace_queued(self, sources: Sequence[Source], blank: Callable[[bytes], bytes | None]) -> int:
        """Replace each message in the fleet's queue for which `blank` gives another. Returns how many."""
        count = 0
        for queue in {queue for source in sources for queue in _lists_of(source)}:
            # From the end at which messages arrive: those push the others on, so none is passed over.
            async for position, message in self._items(queue):
                if blanked := blank(message):
                    await self._replace(queue, position, message, blanked)
                    count += 1
        return count

    async def read_taken(self) -> AsyncIterator[TakenMessages]:
        cursor = "0"
        while True:
            page = await self._store.run("erasure/read_taken", _ReadTaken(cursor), TakenMessages)
            yield page
            if (cursor := page.cursor) == "0":
                return

    async def replace_taken(self, message: TakenMessage, text: bytes, is_due: bool) -> None:
        request = _ReplaceTaken(message.number, Text(text), is_due)
        await self._store.run("erasure/replace_taken", request, Nothing)

    async def is_still_leased(self, message: TakenMessage) -> bool:
        due = await self._store.command("ZSCORE", "messages-due", message.number)
        return due is not None and float(due) == message.due

    async def _scan(self, command: str, key: str, pattern: str) -> AsyncIterator[list[bytes]]:
        """A hash's fields or a sorted set's members, in pages that are never empty."""
        cursor = b"0"
        while True:
            cursor, flat = await self._store.command(command, key, cursor, "MATCH", pattern, "COUNT", _A_SCAN)
            if flat:
                yield flat[::2]
            if not int(cursor):
                return

    async def _items(self, of: ListKey) -> AsyncIterator[tuple[int, bytes]]:
        request = _ReadItems(of.key, of.db, self._own_db, 0)
        while page := (await self._store.run("erasure/read_items", request, _Items)).items:
            for each in enumerate(page.items, request.first):
                yield each
            request.first += len(page.items)

    async def _replace(self, of: ListKey, position: int, old: bytes, new: bytes) -> None:
        request = _ReplaceItem(of.key, of.db, self._own_db, position, Text(old), Text(new))
        await self._store.run("erasure/replace_item", request, Nothing)


def _writes_to_redis(followup: Followup) -> bool:
    """Whether only scripts deliver it, so that it can be stopped and started again without a repeat."""
    return isinstance(followup, Then) or (isinstance(followup, TaskAnswer) and not followup.others.app_names)


def _lists_of(source: Source) -> list[ListKey]:
    keys = [source.key, *priority_lists(source.key, source.separator)]
    return [ListKey(key, source.db) for key in keys]


def _sha1(text: bytes) -> str:
    return hashlib.sha1(text, usedforsecurity=False).hexdigest()
