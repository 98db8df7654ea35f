"""Where each call of a batch stands, and why it waits."""

from collections import Counter
from typing import Any

import msgspec

from toolfleet_broker.client.reader import Reader
from toolfleet_broker.ledger.records import Progress
from toolfleet_broker.monitor.fleet_status import take_census
from toolfleet_broker.redis.connection import Link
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

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


async def read_status(link: Link, reader: Reader) -> BatchStatus:
    await reader.read(link)
    head = reader.head
    states: list[bytes | None] = []
    progress: list[bytes | None] = []
    if not reader.done:
        for first in range(0, len(head.calls), _PAGE):
            page = await link.run("states", reader.id, first, min(first + _PAGE, len(head.calls)) - 1)
            states += page[0]
            progress += page[1]
        await reader.read(link)  # A call that settled meanwhile has no state, and would pass for queued.
    records = {record.index: record for record in reader.records}
    calls = []
    for index, (call_id, name) in enumerate(head.calls):
        result = approval = None
        if record := records.get(index):
            result, so_far = reader.result(record), record.progress
            state: str = record.status
        else:
            so_far = msgspec.json.decode(progress[index] or b"[]", type=Progress)
            state, _, detail = (states[index] or b"queued").decode().partition(" ")
            approval = detail if state == "awaiting_approval" else None
            state = "running" if state == "claimed" else state
        timeline = _timeline(head.created / 1000, so_far, state, result)
        attempts = so_far.attempts + (state == "running")
        calls.append(CallStatus(index, call_id, name, state, attempts, approval, timeline, result))
    counts = dict(Counter(call.state for call in calls))
    reason = None if reader.done else await _reason(link, calls, counts)
    options = head.options
    return BatchStatus(
        reader.id,
        reader.done,
        counts,
        reason,
        options.identity,
        options.session_id,
        head.created / 1000,
        calls,
    )


def _timeline(at: float, progress: Progress, state: str, result: ToolResult | None) -> list[Span]:
    spans = [Span("queued", at, None)]

    def add(kind: str, start: float, detail: str = "") -> None:
        spans[-1].end = start = max(start, spans[-1].start)
        spans.append(Span(kind, start, None, detail))

    for event in progress.events:
        if event.kind == "approval":
            add("approval", event.end / 1000, event.detail)
        else:
            add("attempt", event.start / 1000, event.detail)
            add("back_off", event.end / 1000)
    if result:
        if progress.claimed:
            add("attempt", progress.claimed / 1000, state)
        spans[-1].end = result.finished_at
    return spans


async def _reason(link: Link, calls: list[CallStatus], counts: dict[str, int]) -> str:
    reasons = []
    if queued := {call.name for call in calls if call.state == "queued"}:
        census = await take_census(link)
        if not census.workers:
            reasons.append("no worker is running; start one with `toolfleet worker`")
        elif unserved := sorted(queued - census.served - stand_ins(census.served).keys()):
            reasons.append(f"no running worker serves {', '.join(unserved[:5])}")
        else:
            reasons.append(f"{counts['queued']} queued for a free slot or under a tool's limit")
    for state in ("awaiting_approval", "retrying", "running"):
        if state in counts:
            reasons.append(f"{counts[state]} {state.replace('_', ' ')}")
    return "; ".join(reasons)
