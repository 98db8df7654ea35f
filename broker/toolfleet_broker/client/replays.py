"""Runs a failed call again, as a batch of its own."""

import os
from contextlib import suppress

from msgspec.structs import replace

from toolfleet_broker.client.submission import Submission
from toolfleet_broker.errors import CallConflict, KeyConflict
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.actors import Actor
from toolfleet_broker.ledger.new_batch import Key, NewBatch, digest
from toolfleet_broker.ledger.reruns import Replay
from toolfleet_broker.ledger.results import Result
from toolfleet_broker.ledger.search import CallRecords
from toolfleet_broker.monitor.calls import Loaded, is_effect_unknown, load_one
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_registry.tools.verdicts import ApprovalTerms, Paused

_AS_IT_WAS = Paused(terms=ApprovalTerms(editable=False))
"""For a call that was refused in a batch whose approver is a function, which can't be asked about an edit."""


async def load_failure(ledger: Ledger, batch_id: str, index: int) -> tuple[Loaded, Result]:
    await ledger.batches.poll()  # With no worker up, nothing else would keep a migrated batch's failures.
    loaded, name = await load_one(ledger, batch_id, index), f"call {index} of batch {batch_id}"
    if not isinstance(loaded.facts, Result):
        raise CallConflict(f"{name} has not ended")
    if loaded.facts.status == "ok":
        raise CallConflict(f"{name} ended ok")
    if not loaded.records.kept:
        raise CallConflict(f"{name} is no longer among the kept failures")
    return loaded, loaded.facts


async def replay(ledger: Ledger, batch_id: str, index: int, by: str, confirm: bool) -> str:
    """Returns the id of the batch that runs it again."""
    while True:
        failed, result = await load_failure(ledger, batch_id, index)
        if failed.records.replayed:
            return failed.records.replayed
        if objection := _objection(failed.records, result, confirm):
            raise CallConflict(f"call {index} of batch {batch_id} {objection}")
        claim = Replay(batch_id, str(index), failed.records.tool, Actor.named(by), confirm)
        # The ledger refuses the claim if the failure has changed meanwhile. The next reading says how.
        with suppress(KeyConflict):
            return (await Submission(ledger.settings, _batch_for(failed, claim, ledger.settings)).store()).id


def _objection(records: CallRecords, result: Result, confirm: bool) -> str | None:
    if records.resent:
        return f"was made again by its agent, in batch {records.resent}. If it failed there, replay that one"
    if records.call is None and records.is_old:
        return (
            "failed under an earlier release of toolfleet, which kept a call's arguments only in its "
            "approval, and without secrets. Submit the call anew"
        )
    if records.call is None:
        return "has no arguments to run with, since the call could not be read"
    if confirm:
        return None
    if records.resolution:
        return "was dealt with. Read its note before you confirm a replay"
    if is_effect_unknown(result, records):
        when = " in a time that Redis has lost" if records.in_doubt and result.status != "lost" else ""
        return (
            f"ended as {result.status}, and may have taken effect{when}. "
            "Check whether it did; then confirm the replay, or mark the call as dealt with"
        )
    return None


def _batch_for(failed: Loaded, claim: Replay, settings: Settings) -> NewBatch:
    head, index, first = failed.head, failed.records.index, failed.head.options
    stored = failed.records.read_call()
    assert stored is not None, "a failure without arguments is refused"
    # What ran is what runs again, since the idempotency key is the same. The approval itself is not reused.
    grant = failed.records.read_grant()
    arguments = grant.edit.encode() if grant and grant.edit is not None else bytes(stored.arguments)
    call = head.calls[index]
    options = replace(
        first,
        key_base=first.key_base or head.id,
        key_index=index if first.key_index is None else first.key_index,
        replay_of=(head.id, index),
        task_id=None,
        trace=None,
    )
    # Should Redis lose the replay, it is known again by this key, and does not run twice.
    name = digest(["replay", head.id, index])
    return NewBatch(
        id=os.urandom(16).hex(),
        calls=[ToolCall(call.id, call.name, arguments, kind=call.kind)],
        options=options,
        retention=ms(settings.batch_retention),
        paused={0: _AS_IT_WAS if stored.pause is True and first.screened else stored.pause},
        owner=failed.owner,
        key=Key(name, name),
        replay=claim,
    )
