"""Runs one call for a framework, until it ends or, in a run that can be suspended, waits for a person."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import TypedDict

from toolfleet.frameworks.attended import withdrawing
from toolfleet.frameworks.replays import deserves_another_try, find_handled, is_in_doubt, may_have_run
from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.submission import Submission
from toolfleet_broker.errors import BatchNotFound
from toolfleet_broker.ledger.new_batch import NewBatch
from toolfleet_broker.monitor.batch_status import BatchStatus
from toolfleet_registry.results import ToolResult

_QUICK_SECONDS = 0.05
"""A call that ends within this costs one round trip. A slower one is then looked up."""
_NOT_KEPT = "it is no longer kept, and may have run"


class Suspension(TypedDict):
    """What a suspended run waits for. It is plain JSON, so every framework can store it."""

    batch_id: str
    approval_id: str
    call_id: str
    tool: str


@dataclass(frozen=True)
class Ended:
    batch_id: str
    result: ToolResult
    may_have_suspended: bool = False
    """Whether the call waited for a person, in a run that can be suspended."""


@dataclass(frozen=True)
class Manner:
    """How a framework makes one call."""

    suspends: bool = False
    retrying: bool = False
    """The framework repeats the step because it failed, and is not resuming it."""
    on_paused: Callable[[str], Awaitable[None]] | None = None
    """Gets the batch's id once the call waits for a person."""


async def run_call(fleet: AsyncFleet, batch: NewBatch, manner: Manner) -> Ended | Suspension:
    """Run a batch of one call. If its key names an earlier batch, this is a replay of that one."""
    while True:
        submission = Submission(fleet.settings, batch)
        try:
            if answer := await _follow(fleet, submission, manner):
                return answer
            await fleet.batch(submission.id).delete()  # The key stays, so a call that ran is still known.
        except BatchNotFound:
            # An earlier batch can expire just now, or be deleted by another replay of the same call.
            if submission.id == batch.id:
                raise


async def withdraw_unless_approved(fleet: AsyncFleet, batch_id: str) -> str | None:
    """Cancel a paused call that the application no longer wants. If it may have run, returns how it ended."""
    batch = fleet.batch(batch_id)
    try:
        await batch.wait_until_blocked()  # One that was approved is not cut short.
        await batch.cancel()
        (result,) = await batch.wait()
    except BatchNotFound:
        return await _how_it_may_have_run(fleet, batch_id)
    return result.content if may_have_run(result) or await is_in_doubt(fleet, batch_id) else None


async def _how_it_may_have_run(fleet: AsyncFleet, batch_id: str) -> str | None:
    """For a batch that is gone. Its approvals outlive it, unless Redis has lost them too."""
    approvals = await fleet.approvals.history(batch_id=batch_id)
    for approval in approvals:
        if approval.status == "approved":
            return (approval.outcome and approval.outcome.content) or _NOT_KEPT
    return _NOT_KEPT if not approvals or await is_in_doubt(fleet, batch_id) else None


async def _follow(fleet: AsyncFleet, submission: Submission, manner: Manner) -> Ended | Suspension | None:
    """None means that the key names a call that has failed, and should be made anew."""
    starting = asyncio.create_task(_start(submission))
    # A run that can be suspended is expected back, so its call outlives it. Nobody may come for another's.
    async with nullcontext() if manner.suspends else withdrawing(fleet, submission, starting):
        # Redis may apply a submit that was cut short, and then after the cancel that was meant for it.
        result = await asyncio.shield(starting)
        stored = fleet.batch(submission.id)
        if result is None:
            return await _wait(stored, manner)
    if stored.id == submission.batch.id:
        return Ended(stored.id, result)
    waited = manner.suspends and _waited_for_a_person(await stored.status())
    # A run that resumes has come for this very result. Trying again would ask the person for ever.
    if (waited and not manner.retrying) or not await deserves_another_try(fleet, result):
        return Ended(stored.id, result, waited)
    if (handled := await find_handled(fleet, stored.id)) is None:
        return None
    if handled.replayed_as:
        with suppress(BatchNotFound):
            return await _wait(fleet.batch(handled.replayed_as), manner)
    return Ended(stored.id, result, waited)


async def _wait(batch: AsyncBatch, manner: Manner) -> Ended | Suspension:
    if manner.suspends or manner.on_paused:
        answer = _read(await batch.wait_until_blocked())
        if manner.on_paused and not isinstance(answer, Ended):
            await manner.on_paused(batch.id)
        if manner.suspends:
            return answer
    return Ended(batch.id, (await batch.wait())[0])


async def _start(submission: Submission) -> ToolResult | None:
    """Store the batch. Returns the result if that comes quickly."""
    try:
        return (await submission.run(_QUICK_SECONDS))[0]
    except TimeoutError:
        return None


def _read(status: BatchStatus) -> Ended | Suspension:
    (call,) = status.calls
    if call.result:
        return Ended(status.id, call.result, _waited_for_a_person(status))
    assert call.approval_id is not None, "a blocked call that has not ended waits for an approval"
    return Suspension(batch_id=status.id, approval_id=call.approval_id, call_id=call.id, tool=call.name)


def _waited_for_a_person(status: BatchStatus) -> bool:
    return any(span.kind == "approval" for span in status.calls[0].timeline)
