"""Stores a batch that is ready, and waits for it."""

import asyncio

from toolfleet_broker.client.batch import AsyncBatch, gather_results
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.reader import Reader
from toolfleet_broker.client.screening import refuse_unknown
from toolfleet_broker.errors import FleetFull, KeyConflict
from toolfleet_broker.ledger.batches import Submitted
from toolfleet_broker.ledger.new_batch import NewBatch
from toolfleet_broker.ledger.results import Head
from toolfleet_broker.settings import Settings
from toolfleet_registry.results import Results

_MOST_STAGINGS = 3


class Submission:
    """`id` is the batch's own until it is stored, and then that of the batch that its key names."""

    def __init__(self, settings: Settings, batch: NewBatch) -> None:
        self.id = batch.id
        self.batch = batch
        self._settings = settings

    async def store(self) -> AsyncBatch:
        await self._send(watcher=None)
        return AsyncBatch(self._settings, self.id)

    async def run(self, timeout: float | None = None) -> Results:
        """Store the batch and have its results pushed, in one round trip."""
        results = await self.run_if_new(timeout)
        return await AsyncBatch(self._settings, self.id).wait(timeout) if results is None else results

    async def run_if_new(self, timeout: float | None = None) -> Results | None:
        """As `run`, but None where no results will be pushed: it was there already, or ended at once."""
        client, own_id = client_for(self._settings), self.batch.id
        listener = client.listener
        await listener.open()
        waiter = listener.add(own_id)
        try:
            answer, batch = await self._send(listener.client), self.batch
            if answer.outcome != "stored" or len(batch.settled) == len(batch.calls):
                return None
            head = Head(own_id, batch.calls, batch.options, answer.at)
            gathering = gather_results(Reader(client.ledger, own_id, head), waiter, listener.client)
            if timeout is None:
                return await gathering
            async with asyncio.timeout(timeout):
                return await gathering
        finally:
            listener.remove(own_id, waiter)

    async def _send(self, watcher: str | None) -> Submitted:
        client, stagings = client_for(self._settings), 0
        names = client.tool_names
        while True:
            answer = await client.ledger.batches.submit(self.batch, names.stand_ins, watcher)
            if answer.outcome in ("stored", "exists"):
                self.id = answer.batch or self.id
                return answer
            if answer.outcome == "unknown_tool":
                await names.refresh()
                self.batch = refuse_unknown(self.batch, names)
            elif answer.outcome != "unstaged" or (stagings := stagings + 1) == _MOST_STAGINGS:
                raise self._refusal(answer)

    def _refusal(self, answer: Submitted) -> Exception:
        if answer.outcome == "conflict":
            first = f"batch {answer.batch}" if answer.batch else "a batch that is no longer kept"
            return KeyConflict(f"the key already names {first}, which has other calls or another identity")
        if answer.outcome == "queue_full":
            most = self._settings.max_waiting_calls
            return FleetFull(
                f"queue {answer.queue!r} would pass its limit of {most} waiting calls; try again later"
            )
        if answer.outcome == "owner_full":
            most = self._settings.max_waiting_calls_per_owner
            return FleetFull(f"this owner would pass its limit of {most} unfinished calls; try again later")
        return FleetFull("Redis dropped the batch's pieces before the last had arrived; it may lack memory")
