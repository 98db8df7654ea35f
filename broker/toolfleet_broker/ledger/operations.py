"""What an operator does to the fleet. Each action is recorded, with who did it."""

import os
from typing import Literal

from toolfleet_broker.ledger.actors import Actor
from toolfleet_broker.ledger.events import EventType
from toolfleet_broker.ledger.labels import name_digest
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.search import Resolution
from toolfleet_broker.ledger.store import Confirmable, Store
from toolfleet_broker.ledger.wire import Record, Text

Prunable = Literal["batches", "history", "unique_results", "webhooks"]


class _CancelCall(Record):
    batch: str
    index: str
    by: Actor
    turn: str | None = None


class Cancelling(Confirmable):
    """See scripts/operations/cancel_call.lua."""

    outcome: Literal["ended", "stopping", "looking"]
    turn: str | None = None


class _Resolve(Record):
    batch: str
    index: str
    tool: str
    by: Actor
    resolution: Text


class _Pause(Record):
    tool: str
    by: str
    paused: bool


class _PauseReply(Confirmable):
    unknown: bool = False


class _Prune(Record):
    kind: Prunable
    before: int
    cursor: str


class _Pruned(Record):
    count: int = 0
    cursor: str | None = None


class _Action(Record):
    type: EventType
    by: Actor
    nonce: str
    """By which a request that is sent again is known."""
    batch: str | None = None
    identity: str | None = None
    count: int | None = None
    kind: Prunable | None = None


class Operations:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def cancel_call(self, batch_id: str, index: int, by: str, turn: str | None) -> Cancelling:
        request = _CancelCall(batch_id, str(index), Actor.named(by), turn)
        return await self._store.run_confirmed("operations/cancel_call", request, Cancelling)

    async def mark_resolved(self, batch_id: str, index: int, tool: str, resolution: Resolution) -> None:
        request = _Resolve(batch_id, str(index), tool, Actor.named(resolution.by), Text(encode(resolution)))
        await self._store.run_confirmed("operations/resolve", request, Confirmable)

    async def set_paused(self, tool: str, by: str, paused: bool) -> bool:
        """Returns whether there is such a tool."""
        request = _Pause(tool, by, paused)
        return not (await self._store.run_confirmed("operations/pause", request, _PauseReply)).unknown

    async def prune(self, kind: Prunable, before: int, by: str) -> int:
        """Free what ended before that time, in ms. Returns how many there were."""
        count, page = 0, _Pruned(cursor="0")
        while page.cursor:
            page = await self._store.run("operations/prune", _Prune(kind, before, page.cursor), _Pruned)
            count += page.count
        action = _Action("data.pruned", Actor.named(by), os.urandom(8).hex(), count=count, kind=kind)
        await self._store.run_confirmed("operations/record", action, Confirmable)
        return count

    async def record_cancellation(self, batch_id: str, by: str) -> None:
        action = _Action("batch.cancelled", Actor.named(by), os.urandom(8).hex(), batch=batch_id)
        await self._store.run_confirmed("operations/record", action, Confirmable)

    async def record_erasure(self, identity: str, by: str, calls: int, nonce: str) -> None:
        """Returns once the replicas have it, and with it all that this connection wrote before."""
        action = _Action(
            "identity.erased", Actor.named(by), nonce, identity=name_digest(identity), count=calls
        )
        await self._store.run_confirmed("operations/record", action, Confirmable)
