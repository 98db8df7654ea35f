"""The fleet's events, and the record of operators' actions."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, get_args

import msgspec

from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record

EventType = Literal[
    "approval.requested",
    "approval.reminded",
    "approval.decided",
    "approval.expired",
    "call.settled",
    "call.replayed",
    "call.cancelled",
    "call.resolved",
    "batch.cancelled",
    "tool.paused",
    "tool.resumed",
    "identity.erased",
    "data.pruned",
    "permission.revoked",
    "events.missed",
]
EVENT_TYPES: tuple[str, ...] = get_args(EventType)


class Event(msgspec.Struct, frozen=True):
    """Something that happened in the fleet. It holds no identity, arguments or result."""

    id: int
    """Counts up from 1 without gaps."""
    type: str
    at: float
    batch_id: str | None = None
    index: int | None = None
    tool: str | None = None
    status: str | None = None
    """Of the call that settled, or of the approval."""
    approval_id: str | None = None
    by: str | None = None
    replayed_as: str | None = None
    count: int | None = None
    """How many events were missed, calls erased, or things pruned."""
    kind: str | None = None
    """What was pruned."""

    def to_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class Consumer(Record):
    group: str
    name: str
    lease: int


class _Take(Record):
    consumer: Consumer
    types: dict[str, bool]
    finished: int | None = None


class Taken(Record):
    """See scripts/events/take.lua."""

    event: Event | None = None
    place: int = 0
    more: bool = False


class _Read(Record):
    after: int | None = None


class _Page(Record):
    events: Sequence[Event] = ()


class _ListActions(Record):
    most: int
    before: int | None = None


class _Actions(Record):
    actions: Sequence[Event] = ()


class Events:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def take(self, consumer: Consumer, types: Collection[str] | None, finished: int | None) -> Taken:
        wanted = dict.fromkeys(types or EVENT_TYPES, True)
        return await self._store.run("events/take", _Take(consumer, wanted, finished), Taken)

    async def read(self, after: int | None) -> Sequence[Event]:
        """See scripts/events/read.lua."""
        return (await self._store.run("events/read", _Read(after), _Page)).events

    async def renew(self, consumer: Consumer) -> None:
        await self._store.run("events/renew", consumer, Nothing)

    async def wait_for_event(self, after: int, milliseconds: int) -> None:
        """Return once there is a later event, or the time is up. The ledger's `blocks_for` must allow it."""
        command = ("COUNT", 1, "BLOCK", milliseconds, "STREAMS", self._store.key("events"), f"0-{after}")
        await self._store.connection.once(lambda ask: ask("XREAD", *command))

    async def actions(self, most: int, before: int | None) -> Sequence[Event]:
        return (await self._store.run("events/actions", _ListActions(most, before), _Actions)).actions
