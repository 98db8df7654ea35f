"""A call as an operator sees it, read from its batch or from the kept failures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from toolfleet_broker.errors import BatchNotFound, CallNotFound
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.batches import Standing
from toolfleet_broker.ledger.results import Head, Result
from toolfleet_broker.ledger.search import CallRecords, StoredCalls
from toolfleet_broker.ledger.search import Resolution as Resolution
from toolfleet_broker.monitor.batch_status import IN_TURN, describe, look_up
from toolfleet_broker.monitor.fleet_status import read_overview
from toolfleet_broker.monitor.masking import mask_secrets
from toolfleet_broker.monitor.timeline import Span, approval_ids
from toolfleet_registry.context import Progress
from toolfleet_registry.results import ToolResult


class CallName(msgspec.Struct, frozen=True):
    batch_id: str
    index: int


class Call(msgspec.Struct, kw_only=True):
    """`status` is `queued`, `running`, `awaiting_approval`, `retrying`, or the result's."""

    batch_id: str
    index: int
    id: str
    tool: str
    identity: str | None
    session_id: str | None
    status: str
    submitted_at: float
    attempts: int
    worker: str | None
    """The one that is running it, or on which it failed."""
    arguments: dict[str, Any] | None
    """Kept for a call that is unfinished, was gated, or did not end `ok`. Secrets are masked."""
    result: ToolResult | None
    timeline: list[Span]
    progress: Progress | None
    approval_id: str | None
    reason: str | None
    """Why it is queued."""
    effect_unknown: bool
    """It was cut off while it may have been running, so a replay needs `confirm`."""
    replay_of: CallName | None
    replayed_as: str | None
    """The batch that made it again: an operator's replay, or its agent's under the same key."""
    resolution: Resolution | None
    cursor: str
    """Pass it as `after` to get the calls that come after this one."""
    truncated: bool = False
    """In a list over HTTP: its long arguments or result were cut."""

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Loaded(NamedTuple):
    """All that is stored about one call."""

    head: Head
    place: str
    owner: str | None
    records: CallRecords
    facts: Result | Standing


def is_effect_unknown(result: Result, records: CallRecords) -> bool:
    unsure = result.status in ("timeout", "cancelled") or records.holds_values
    return result.status == "lost" or records.in_doubt or (unsure and result.log.attempts > 0)


async def load(ledger: Ledger, batch_id: str, indexes: Sequence[int]) -> list[Loaded]:
    """Those of the calls that are still there. The indexes descend."""
    head, loaded = None, list[Loaded]()
    while indexes and (stored := await ledger.search.read(batch_id, indexes, with_head=head is None)):
        head = stored.head.read(batch_id) if stored.head else head
        assert head is not None
        results = await _results(ledger, batch_id, stored)
        for records in stored.calls:
            if facts := records.read_standing() if records.is_unfinished else results.get(records.index):
                loaded.append(Loaded(head, stored.place, stored.owner, records, facts))
        indexes = indexes[len(stored.calls) :]
    return loaded


async def load_one(ledger: Ledger, batch_id: str, index: int) -> Loaded:
    if loaded := await load(ledger, batch_id, [index]):
        return loaded[0]
    raise CallNotFound(f"there is no call {index} of batch {batch_id!r}: it is wrong, or is no longer kept")


async def _results(ledger: Ledger, batch_id: str, stored: StoredCalls) -> dict[int, Result]:
    wanted = {records.index for records in stored.calls if not records.is_unfinished}
    results = {result.index: result for result in stored.results() if result.index in wanted}
    page, read = stored.page, 0
    while page and len(results) < len(wanted) and (read := read + len(page.chunks.items)) < page.total_chunks:
        try:
            page = await ledger.batches.read(batch_id, read, with_head=False)
        except BatchNotFound:
            break
        results |= {result.index: result for result in page.results() if result.index in wanted}
    return results


async def present(ledger: Ledger, loaded: Sequence[Loaded]) -> list[Call]:
    looked_up = await look_up(ledger, [each.facts for each in loaded])
    schemas = await ledger.catalog.schemas(list({each.records.tool for each in loaded if each.records.call}))
    reasons = await _why_queued(ledger, loaded)
    calls = []
    for head, place, _, records, facts in loaded:
        status = describe(head, records.index, facts, looked_up)
        call = Call(
            batch_id=head.id,
            index=records.index,
            id=status.id,
            tool=records.tool or status.name,
            identity=head.options.identity,
            session_id=head.options.session_id,
            status=status.state,
            submitted_at=head.created / 1000,
            attempts=status.attempts,
            worker=status.worker or records.worker,
            arguments=_shown_arguments(records, schemas.get(records.tool)),
            result=status.result,
            timeline=status.timeline,
            progress=status.progress,
            approval_id=status.approval_id or next(reversed(approval_ids(facts.log)), None),
            reason=_reason(facts, reasons.get(records.tool)),
            effect_unknown=isinstance(facts, Result) and is_effect_unknown(facts, records),
            replay_of=head.options.replay_of and CallName(*head.options.replay_of),
            replayed_as=records.replayed or records.resent,
            resolution=records.read_resolution(),
            cursor=f"{place}-{records.index}",
        )
        calls.append(call)
    return calls


async def _why_queued(ledger: Ledger, loaded: Sequence[Loaded]) -> dict[str, str]:
    if not (tools := {each.records.tool for each in loaded if isinstance(each.facts, Standing)}):
        return {}
    fleet, memory = await read_overview(ledger), await ledger.server.memory()
    return {tool: fleet.why_queued(tool, memory) or IN_TURN for tool in tools}


def _reason(facts: Result | Standing, if_queued: str | None) -> str | None:
    state = facts.state.state if isinstance(facts, Standing) else None
    if state == "awaiting_first":
        return "it repeats an earlier call, and waits for that one's result"
    return if_queued if state == "queued" else None


def _shown_arguments(records: CallRecords, schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """As they were approved, or else as they were given."""
    if grant := records.read_grant():
        return msgspec.json.decode(grant.arguments, type=dict[str, Any])
    if (call := records.read_call()) is None:
        return None
    arguments = msgspec.json.decode(call.arguments, type=dict[str, Any])
    return mask_secrets(arguments, schema["function"]["parameters"]) if schema else arguments
