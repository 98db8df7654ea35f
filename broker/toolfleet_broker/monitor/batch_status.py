"""Where each call of a batch stands, and why it waits."""

from collections import Counter
from typing import Any

import msgspec

from toolfleet_broker.client.reader import Reader
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.batches import Standing
from toolfleet_broker.ledger.records import AttemptLog
from toolfleet_broker.ledger.results import Head, Result
from toolfleet_broker.monitor.fleet_status import read_overview
from toolfleet_registry.context import Progress
from toolfleet_registry.providers.schemas import stand_ins
from toolfleet_registry.results import ToolResult

_PAGE = 1000


class Span(msgspec.Struct):
    """One stretch of a call's life, in epoch seconds: `queued`, `attempt`, `back_off` or `approval`."""

    kind: str
    start: float
    end: float | None
    detail: str = ""


class CallStatus(msgspec.Struct):
    """`state` is `queued`, `running`, `awaiting_approval`, `retrying`, or the result's status."""

    index: int
    id: str
    name: str
    state: str
    attempts: int
    approval_id: str | None
    timeline: list[Span]
    result: ToolResult | None
    progress: Progress | None = None


class BatchStatus(msgspec.Struct):
    id: str
    done: bool
    counts: dict[str, int]
    reason: str | None
    """Why the batch has not ended."""
    identity: str | None
    session_id: str | None
    submitted_at: float
    calls: list[CallStatus]
    now: float
    """Redis's clock, on which all these times are."""

    @property
    def blocked(self) -> bool:
        """Whether the batch is done, or all that is left of it waits for a person."""
        return all(call.result or call.state == "awaiting_approval" for call in self.calls)

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


async def read_status(ledger: Ledger, batch_id: str) -> BatchStatus:
    now = (
        await ledger.batches.poll()
    ).now  # With no worker up, nothing else would have a deadline take effect.
    reader = Reader(ledger, batch_id)
    settled = await reader.read()
    head, standings = reader.head, list[Standing]()
    if not reader.done:
        indexes = range(len(head.calls))
        for first in indexes[::_PAGE]:
            standings += await ledger.batches.standings(batch_id, indexes[first : first + _PAGE])
        settled += (
            await reader.read()
        )  # A call that settled meanwhile has no state, and would pass for queued.
    results = {result.index: result for result in settled}
    calls = [
        _ended(head, results[index]) if index in results else _unfinished(head, index, standings[index])
        for index in range(len(head.calls))
    ]
    counts = dict(Counter(call.state for call in calls))
    return BatchStatus(
        id=batch_id,
        done=reader.done,
        counts=counts,
        reason=None if reader.done else await _reason(ledger, calls, counts),
        identity=head.options.identity,
        session_id=head.options.session_id,
        submitted_at=head.created / 1000,
        calls=calls,
        now=now / 1000,
    )


def _ended(head: Head, stored: Result) -> CallStatus:
    result = head.tool_result(stored)
    timeline = _timeline(head.created / 1000, stored.log, result.status, result)
    return CallStatus(
        result.index, result.id, result.name, result.status, result.attempts, None, timeline, result
    )


def _unfinished(head: Head, index: int, standing: Standing) -> CallStatus:
    call, state = head.calls[index], "running" if standing.state.state == "claimed" else standing.state.state
    return CallStatus(
        index=index,
        id=call.id,
        name=call.name,
        state=state,
        attempts=standing.log.attempts + (state == "running"),
        approval_id=standing.state.approval,
        timeline=_timeline(head.created / 1000, standing.log, state, None),
        result=None,
        progress=standing.progress,
    )


def _timeline(at: float, log: AttemptLog, state: str, result: ToolResult | None) -> list[Span]:
    spans = [Span("queued", at, None)]

    def add(kind: str, start: float, detail: str = "") -> None:
        spans[-1].end = start = max(start, spans[-1].start)
        spans.append(Span(kind, start, None, detail))

    for event in log.events:
        if event.kind == "approval":
            add("approval", event.end / 1000, event.detail)
        else:
            add("attempt", event.start / 1000, event.detail)
            add("back_off", event.end / 1000)
    if result:
        if log.last_start:
            add("attempt", log.last_start / 1000, state)
        spans[-1].end = result.finished_at
    return spans


async def _reason(ledger: Ledger, calls: list[CallStatus], counts: dict[str, int]) -> str:
    reasons = []
    if queued := {call.name for call in calls if call.state == "queued"}:
        fleet = await read_overview(ledger)
        if not fleet.workers:
            reasons.append("no worker is running; start one with `toolfleet worker`")
        elif unserved := sorted(queued - fleet.served - stand_ins(fleet.served).keys()):
            reasons.append(f"no running worker serves {', '.join(unserved[:5])}")
        else:
            reasons.append(f"{counts['queued']} queued for a free slot or under a tool's limit")
    for state in ("awaiting_approval", "retrying", "running"):
        if state in counts:
            reasons.append(f"{counts[state]} {state.replace('_', ' ')}")
    return "; ".join(reasons)
