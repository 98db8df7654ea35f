"""Storing, reading and cancelling batches."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import msgspec
from msgspec import Struct

from toolfleet_broker.coalescing import Coalescer
from toolfleet_broker.errors import BatchNotFound, FleetFull, FleetUnavailable
from toolfleet_broker.ledger.accepted import Accepted
from toolfleet_broker.ledger.admission import NO_CEILING
from toolfleet_broker.ledger.new_batch import NewBatch, Plan, key_digest, plan_of
from toolfleet_broker.ledger.records import AttemptLog, CallHead, CallState, Options
from toolfleet_broker.ledger.results import Head, Result, read_chunks, read_log
from toolfleet_broker.ledger.staging import MOST_BYTES, MOST_TEXTS, stage, unstage
from toolfleet_broker.ledger.store import Confirmable, Store
from toolfleet_broker.ledger.wire import BULKY_BYTES, Nothing, Record, Text, Texts
from toolfleet_broker.settings import ms
from toolfleet_registry.context import Progress

_read_heads = msgspec.json.Decoder(list[CallHead]).decode
_read_options = msgspec.json.Decoder(Options).decode
_read_state = msgspec.json.Decoder(CallState, strict=False).decode
_read_progress = msgspec.json.Decoder(Progress | None).decode


def not_found(batch_id: str) -> BatchNotFound:
    return BatchNotFound(
        f"there is no batch {batch_id!r}: the id is wrong, its retention ended, or Redis lost it"
    )


class _Batch(Record):
    batch: str


class _Submit(Record):
    batches: list[Plan]
    most_a_queue: int
    most_an_owner: int
    key_retention: int


class Submitted(Record):
    """The outcomes are listed in scripts/batches/submit.lua."""

    outcome: Literal["stored", "exists", "conflict", "unknown_tool", "queue_full", "owner_full", "unstaged"]
    batch: str = ""
    queue: str = ""
    at: int = 0


class _SubmitReply(Confirmable):
    now: int
    answers: list[Submitted]


class Watch(Struct, frozen=True):
    """A client to tell when a batch ends or, with `each_change`, whenever it changes."""

    client: str
    each_change: bool = False


class _Read(Record):
    batch: str
    skip: int
    with_head: bool
    client: str | None = None
    each_change: bool = False


class StoredHead(Record):
    calls: Text
    options: Text
    created: int

    def read(self, batch_id: str) -> Head:
        return Head(batch_id, _read_heads(self.calls.data), _read_options(self.options.data), self.created)


class ResultsPage(Record):
    calls: int
    settled: int
    total_chunks: int
    chunks: Texts
    head: StoredHead | None = None

    def results(self) -> list[Result]:
        return read_chunks(self.chunks.items)

    def read_head(self, batch_id: str) -> Head:
        assert self.head is not None, "the page was read without it"
        return self.head.read(batch_id)


class _ReadReply(Record):
    page: ResultsPage | None = None


class _States(Record):
    batch: str
    first: int
    last: int


class _StatesReply(Record):
    states: Texts
    logs: Texts
    progress: Texts


class Standing(Struct):
    """All that is stored about an unfinished call, but its arguments."""

    state: CallState
    log: AttemptLog
    progress: Progress | None


def read_standing(state: bytes | None, log: bytes | None, progress: bytes | None) -> Standing:
    return Standing(_read_state(state or b"{}"), read_log(log or b"[]"), _read_progress(progress or b"null"))


class BatchSummary(Record):
    calls: int
    settled: int
    result_bytes: int
    owner: str | None = None

    @property
    def done(self) -> bool:
        return self.settled >= self.calls


class _SummaryReply(Record):
    summary: BatchSummary | None = None


class _CancelReply(Confirmable):
    found: bool = False
    more: bool = False


class _DeleteReply(Record):
    outcome: Literal["deleted", "unfinished", "not_found"]


class _Poll(Record):
    batches: Sequence[str]


class Polled(Record):
    now: int
    next_timer: int | None = None
    ended: Sequence[str] = ()


class _Keep(Record):
    batch: str
    retention: int


class _FindKey(Record):
    key: str


class _FoundKey(Record):
    batch: str | None = None


class Batches:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._submits = Coalescer(self._submit_together)
        self._accepted = Accepted(store)

    async def submit(self, batch: NewBatch, stand_ins: Mapping[str, str], watcher: str | None) -> Submitted:
        """Batches that are ready together share one script, and a large one is sent ahead in pieces."""
        plan = plan_of(batch, stand_ins, watcher)
        accepted, share = self._accepted, max(len(plan.fields.items) / MOST_TEXTS, plan.bytes / MOST_BYTES)
        is_large = share > 1 or plan.bytes >= 2 * BULKY_BYTES  # Staging takes two more round trips.
        accepted.begin(plan, batch.calls)
        try:
            answer = await (self._stage_and_send(plan) if is_large else self._submits.ask(plan, share))
        except (FleetUnavailable, asyncio.CancelledError):
            accepted.note_unanswered(plan, batch.calls)
            raise
        finally:
            accepted.end(plan)
        if answer.outcome in ("stored", "exists"):
            accepted.note(plan, batch.calls, answer.batch or batch.id, answer.at)
        return answer

    async def _stage_and_send(self, plan: Plan) -> Submitted:
        try:
            await stage(self._store, plan.id, plan.fields.items)
            plan.fields, plan.staged = Texts(()), len(plan.fields.items) // 2
            answer = await self._submits.ask(plan)
        except FleetFull:
            await unstage(self._store, plan.id)
            raise
        if answer.outcome != "stored":
            await unstage(self._store, plan.id)
        return answer

    async def _submit_together(self, plans: list[Plan]) -> list[Submitted]:
        settings = self._store.settings
        request = _Submit(
            plans,
            settings.max_waiting_calls,
            settings.max_waiting_calls_per_owner,
            ms(settings.key_retention),
        )

        def on_send(at: int) -> None:
            # This sending is encoded already. If it gets no answer, the next one tells of it.
            for plan in plans:
                plan.first_accepted_at = plan.first_accepted_at or at

        send = partial(self._store.run_confirmed, "batches/submit", request, _SubmitReply, on_send=on_send)
        try:
            reply = await send()
        except FleetFull:
            # A sending that got no answer may have stored them. Then this one only finds them again.
            if not await self._any_exists(plans):
                raise
            reply = await send(ceiling=NO_CEILING)
        self._store.heard_at = reply.now
        for answer in reply.answers:
            answer.at = reply.now
        return reply.answers

    async def _any_exists(self, plans: list[Plan]) -> bool:
        first, *others = (f"batch:{plan.id}" for plan in plans)
        return bool(await self._store.command("EXISTS", first, *map(self._store.key, others)))

    async def read(
        self, batch_id: str, skip: int, with_head: bool, watch: Watch | None = None
    ) -> ResultsPage:
        """The results after the first `skip` chunks."""
        request = _Read(batch_id, skip, with_head)
        if watch:
            request.client, request.each_change = watch.client, watch.each_change
        reply = await self._store.run("batches/watch" if watch else "batches/read", request, _ReadReply)
        if reply.page is None:
            raise not_found(batch_id)
        return reply.page

    async def standings(self, batch_id: str, indexes: range) -> list[Standing]:
        """A call that has ended looks like a queued one."""
        request = _States(batch_id, indexes[0], indexes[-1])
        reply = await self._store.run("batches/states", request, _StatesReply)
        stored = zip(reply.states.items, reply.logs.items, reply.progress.items, strict=True)
        return [read_standing(*texts) for texts in stored]

    async def summary(self, batch_id: str) -> BatchSummary:
        reply = await self._store.run("batches/summary", _Batch(batch_id), _SummaryReply)
        if reply.summary is None:
            raise not_found(batch_id)
        return reply.summary

    async def cancel(self, batch_id: str) -> bool:
        """Cancel a page of calls. Returns whether others remain."""
        reply = await self._store.run_confirmed("batches/cancel", _Batch(batch_id), _CancelReply)
        if not reply.found:
            raise not_found(batch_id)
        return reply.more

    async def delete(self, batch_id: str) -> bool:
        """Returns False, and removes nothing, if the batch has not ended."""
        reply = await self._store.run("batches/delete", _Batch(batch_id), _DeleteReply)
        if reply.outcome == "not_found":
            raise not_found(batch_id)
        return reply.outcome == "deleted"

    async def keep(self, batch_id: str, seconds: float) -> None:
        """Lengthen the batch's retention to this, if the batch is still there."""
        await self._store.run("batches/keep", _Keep(batch_id, ms(seconds)), Nothing)

    async def poll(self, batch_ids: Sequence[str] = ()) -> Polled:
        """Fire the timers that are due, and find which of these batches have ended."""
        return await self._store.run("batches/poll", _Poll(batch_ids), Polled)

    async def find_key(self, key: str, owner: str | None = None) -> str | None:
        """The id of the batch that has this key."""
        return (await self._store.run("batches/find_key", _FindKey(key_digest(key, owner)), _FoundKey)).batch
