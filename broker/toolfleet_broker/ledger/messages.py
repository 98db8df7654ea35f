"""Celery's messages: those that bring batches, and those that follow-ups publish."""

from collections.abc import Sequence

from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record, Text
from toolfleet_broker.settings import ms

# kombu keeps a list for each step of priority, named after the queue.
_PRIORITY_SUFFIXES = ("", "\x06\x163", "\x06\x166", "\x06\x169")


class Handled(Record):
    """A message that was dealt with. With `again_at`, a time in ms, it is brought again then."""

    number: str
    again_at: int | None = None


class _Take(Record):
    lists: Sequence[str]
    lease: int
    handled: Sequence[Handled]


class Incoming(Record):
    number: str
    text: Text


class Taken(Record):
    now: int
    messages: Sequence[Incoming] = ()
    more: bool = False


class Outgoing(Record):
    list: str
    text: Text


class _Publish(Record):
    batch: str
    followup: str
    db: int
    own_db: int
    messages: Sequence[Outgoing]


class Messages:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue = store.settings.namespace

    async def take(self, handled: Sequence[Handled]) -> Taken:
        """Take messages under a lease, and say which of the earlier ones were dealt with."""
        lists = [self._queue + suffix for suffix in _PRIORITY_SUFFIXES]
        return await self._store.run(
            "messages/take", _Take(lists, ms(self._store.settings.lease), handled), Taken
        )

    async def acknowledge(self, handled: Sequence[Handled]) -> None:
        """Like `take`, but takes nothing and tries once."""
        await self._store.once("messages/take", _Take((), 0, handled), Taken)

    async def wait(self, seconds: float) -> None:
        """Until a message is there. Moving the last one to where it is already waits without taking it."""
        queue = self._queue
        await self._store.connection.once(lambda ask: ask("BLMOVE", queue, queue, "RIGHT", "RIGHT", seconds))

    async def publish(
        self, batch: str, followup: str, db: int | None, messages: Sequence[tuple[str, str]]
    ) -> None:
        """Put each message on its list, once however often this follow-up of the batch asks."""
        own_db = self._store.connection.address.db
        outgoing = [Outgoing(name, Text(text.encode())) for name, text in messages]
        request = _Publish(batch, followup, own_db if db is None else db, own_db, outgoing)
        await self._store.run("messages/publish", request, Nothing)
