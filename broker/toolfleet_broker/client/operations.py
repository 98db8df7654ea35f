"""The methods of `AsyncFleet` that are for operators. docs/operations.md describes them."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from datetime import datetime
from typing import NamedTuple, Unpack, get_args

from toolfleet_broker.client import erasure, replays
from toolfleet_broker.client.approvals import AsyncApprovals
from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.decision_options import read_moment
from toolfleet_broker.client.options import check_text
from toolfleet_broker.errors import CallConflict, CallNotFound
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.operations import Prunable
from toolfleet_broker.ledger.search import Resolution
from toolfleet_broker.monitor import search
from toolfleet_broker.monitor.calls import Call, load_one, present
from toolfleet_broker.monitor.search import CallCount, CallFilter
from toolfleet_broker.monitor.series import Series, read_series
from toolfleet_broker.settings import Settings
from toolfleet_registry.limits import check_count

MAX_NOTE_LENGTH = 10_000
_LEASES_TO_STOP = 3
"""A dead worker's call ends only once its lease has, and another worker has recovered it."""


class Handled(NamedTuple):
    """One call of several that were replayed or cancelled together."""

    call: Call
    skipped: str | None = None
    """Why it was left alone."""


class AsyncOperations:
    """`by` names who acts, for the record."""

    settings: Settings
    approvals: AsyncApprovals

    @property
    def ledger(self) -> Ledger:
        """The running loop's."""
        return client_for(self.settings).ledger

    def batch(self, id: str) -> AsyncBatch:
        """A handle on a batch that any process submitted."""
        return AsyncBatch(self.settings, id, self.approvals)

    async def calls(
        self, *, limit: int = 100, after: str | None = None, **filters: Unpack[CallFilter]
    ) -> list[Call]:
        """Calls, newest first, finished or not. `after` is the `cursor` of the last call so far."""
        check_count("limit", limit, 1)
        return [call async for call in search.find_calls(self.ledger, search.query_of(filters, after), limit)]

    async def count_calls(self, *, limit: int = 100_000, **filters: Unpack[CallFilter]) -> CallCount:
        """How many calls match, up to `limit`."""
        check_count("limit", limit, 1)
        return await search.count_calls(self.ledger, search.query_of(filters), limit)

    async def call(self, batch_id: str, index: int) -> Call:
        """One call. A failed one is found after its batch has gone, too."""
        _check_call(batch_id, index)
        await self.ledger.batches.poll()  # With no worker up, nothing else would have a deadline take effect.
        (call,) = await present(self.ledger, [await load_one(self.ledger, batch_id, index)])
        return call

    async def replay(self, batch_id: str, index: int, *, by: str, confirm: bool = False) -> AsyncBatch:
        """Run a failed call again, with the same `ctx.idempotency_key` and through the tool's policy.

        Asking again gives the same batch. A call whose effect is unknown, or that was dealt with, needs
        `confirm`.
        """
        _check_call(batch_id, index)
        _check_by(by)
        return self.batch(await replays.replay(self.ledger, batch_id, index, by, confirm is True))

    async def resolve(self, batch_id: str, index: int, *, by: str, note: str = "") -> Call:
        """Mark a failed call as dealt with. The first mark stands."""
        _check_call(batch_id, index)
        _check_by(by)
        check_text("note", note, most=MAX_NOTE_LENGTH)
        failed, _ = await replays.load_failure(self.ledger, batch_id, index)
        resolution = Resolution(by, note, await self.ledger.server.time())
        await self.ledger.operations.mark_resolved(batch_id, index, failed.records.tool, resolution)
        return await self.call(batch_id, index)

    async def cancel_call(self, batch_id: str, index: int, *, by: str) -> Call:
        """Cancel one call while its batch goes on. Returns it once it has ended, which may be otherwise."""
        _check_call(batch_id, index)
        _check_by(by)
        loop, turn, pause = asyncio.get_running_loop(), None, 0.002
        give_up = loop.time() + _LEASES_TO_STOP * self.settings.lease
        while True:
            answer = await self.ledger.operations.cancel_call(batch_id, index, by, turn)
            if answer.outcome == "ended":
                return await self.call(batch_id, index)
            if loop.time() > give_up:
                raise CallConflict(
                    f"call {index} of batch {batch_id} is on a worker that does not answer. "
                    "It gets no further attempt, and ends once a worker has recovered it"
                )
            if not (turn := answer.turn):
                await asyncio.sleep(pause := min(2 * pause, 0.25))

    async def cancel_batch(self, batch_id: str, *, by: str) -> None:
        """As `batch.cancel()`, and recorded as an operator's action."""
        _check_by(by)
        batch = self.batch(batch_id)
        if not (await batch.summary()).done:
            await self.ledger.operations.record_cancellation(batch_id, by)
            await batch.cancel()

    async def replay_calls(
        self, *, by: str, confirm: bool = False, after: str | None = None, **filters: Unpack[CallFilter]
    ) -> AsyncGenerator[Handled, None]:
        """Replay each failed call that matches, and yield it. Nothing happens until you iterate."""
        _check_by(by)
        async for call in search.find_calls(self.ledger, search.query_of(to_replay(filters), after)):
            if call.replayed_as or call.resolution:
                yield Handled(call, "it was replayed before" if call.replayed_as else "it was dealt with")
                continue
            try:
                call.replayed_as = (await self.replay(call.batch_id, call.index, by=by, confirm=confirm)).id
            except (CallConflict, CallNotFound) as refusal:
                yield Handled(call, str(refusal))
            else:
                yield Handled(call)

    async def cancel_calls(
        self, *, by: str, after: str | None = None, **filters: Unpack[CallFilter]
    ) -> AsyncGenerator[Handled, None]:
        """Cancel each unfinished call that matches, and yield it. Nothing happens until you iterate."""
        _check_by(by)
        async for call in search.find_calls(self.ledger, search.query_of(to_cancel(filters), after)):
            try:
                ended = await self.cancel_call(call.batch_id, call.index, by=by)
            except (CallConflict, CallNotFound) as refusal:
                yield Handled(call, str(refusal))
            else:
                yield Handled(ended, None if ended.status == "cancelled" else f"it ended as {ended.status}")

    async def pause_tool(self, name: str, *, by: str) -> None:
        """Start no more calls of a tool, on any worker. Those that are running go on, and the others wait."""
        await self._set_paused(name, by, True)

    async def resume_tool(self, name: str, *, by: str) -> None:
        """Let a paused tool's calls start again."""
        await self._set_paused(name, by, False)

    async def erase(self, identity: str, *, by: str = "unknown") -> erasure.Erasure:
        """Cancel an identity's work, and remove its arguments, results and name from Redis."""
        check_text("identity", identity)
        _check_by(by)
        return await erasure.erase(self.ledger, identity, by)

    async def prune(self, kind: Prunable, *, before: float | datetime, by: str) -> int:
        """Make room: free the data of this kind that ended before that time. Returns how many there were."""
        if kind not in get_args(Prunable):
            raise ValueError(f"kind must be one of {', '.join(get_args(Prunable))}, not {kind!r}")
        if (moment := read_moment("before", before)) is None:
            raise ValueError("before must be a datetime or epoch seconds")
        _check_by(by)
        return await self.ledger.operations.prune(kind, moment, by)

    async def series(self, tool: str | None = None) -> Series:
        """Each minute of the last hour, for one tool or for all."""
        check_text("tool", tool or "")
        return await read_series(self.ledger, tool)

    async def _set_paused(self, name: str, by: str, paused: bool) -> None:
        check_text("a tool's name", name)
        _check_by(by)
        if not await self.ledger.operations.set_paused(name, by, paused):
            raise ValueError(f"no worker has advertised a tool named {name!r}")


def to_replay(filters: CallFilter) -> CallFilter:
    """Somebody meant a denied or a cancelled call not to run, so only naming its status selects it."""
    status = filters.get("status")
    named = [status] if isinstance(status, str) else list(status or ())
    unasked = {"denied", "cancelled"}.difference(named)
    return {**filters, "status": _among(search.FAILED, None if status is None else named) - unasked}


def to_cancel(filters: CallFilter) -> CallFilter:
    return {**filters, "status": _among(search.UNFINISHED, filters.get("status"))}


def _among(statuses: tuple[str, ...], status: str | Iterable[str] | None) -> set[str]:
    """The statuses that were asked for, for an action that suits only these."""
    asked = search.select_statuses(status) or set(statuses)
    if not asked <= set(statuses):
        raise ValueError(f"status must be among {', '.join(statuses)}")
    return asked


def _check_call(batch_id: str, index: int) -> None:
    check_text("a batch's id", batch_id)
    if type(index) is not int or not 0 <= index < 2**31:
        raise ValueError(f"index must be a whole number from 0 up, not {index!r}")


def _check_by(by: str) -> None:
    check_text("by", by, least=1)
