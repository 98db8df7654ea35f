"""Where each call of a batch stands, and why it waits."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgspec

from toolfleet_broker.client.approval import Approval
from toolfleet_broker.client.reader import Reader
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.batches import Standing
from toolfleet_broker.ledger.monitor import LookedUp
from toolfleet_broker.ledger.results import Head, Result
from toolfleet_broker.monitor import timeline
from toolfleet_broker.monitor.fleet_status import read_overview
from toolfleet_broker.monitor.timeline import Span as Span
from toolfleet_registry.context import Progress
from toolfleet_registry.providers.schemas import stand_ins
from toolfleet_registry.results import ToolResult

_PAGE = 1000
_SHOWN_AS = {"claimed": "running", "awaiting_first": "queued"}
"""As in scripts/search/find.lua."""
_MOST_REASONS = 5
IN_TURN = "queued for a free slot or under a tool's limit"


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
    worker: str | None = None
    """The name of the one that is running it."""


class BatchStatus(msgspec.Struct, dict=True):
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

    @cached_property
    def approvals(self) -> list[Approval]:
        """Those that its calls wait for. No field, since over HTTP not every token may see them."""
        return []

    @property
    def blocked(self) -> bool:
        """Whether the batch is done, or all that is left of it waits for a person."""
        return all(call.result or call.state == "awaiting_approval" for call in self.calls)

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain | {"approvals": [approval.to_dict() for approval in self.approvals]}


async def read_status(ledger: Ledger, batch_id: str, approvals: Any) -> BatchStatus:
    """`approvals` is the `fleet.approvals` through which the status's own are decided."""
    polled = await ledger.batches.poll()  # With no worker up, nothing else would have a deadline take effect.
    reader = Reader(ledger, batch_id)
    settled = await reader.read()
    head, facts = reader.head, dict[int, Result | Standing]()
    if not reader.done:
        indexes = range(len(head.calls))
        for first in indexes[::_PAGE]:
            facts.update(
                enumerate(await ledger.batches.standings(batch_id, indexes[first : first + _PAGE]), first)
            )
        settled += await reader.read()  # A call that ended meanwhile has no state, and would pass for queued.
    facts.update((result.index, result) for result in settled)
    looked_up = await look_up(ledger, facts.values())
    calls = [describe(head, index, facts[index], looked_up) for index in range(len(head.calls))]
    counts = dict(Counter(call.state for call in calls))
    status = BatchStatus(
        id=batch_id,
        done=reader.done,
        counts=counts,
        reason=None if reader.done else await _reason(ledger, calls, counts),
        identity=head.options.identity,
        session_id=head.options.session_id,
        submitted_at=head.created / 1000,
        calls=calls,
        now=polled.now / 1000,
    )
    # The repeats of a unique call share its approval.
    ids = dict.fromkeys(call.approval_id for call in calls if call.approval_id)
    awaited = await ledger.approvals.read_all(list(ids))
    status.approvals.extend(Approval.of(stored, approvals) for stored in awaited)
    return status


async def look_up(ledger: Ledger, facts: Iterable[Result | Standing]) -> LookedUp:
    """What `describe` needs to know besides these."""
    approvals, runners = list[str](), set[str]()
    for each in facts:
        approvals += timeline.approval_ids(each.log)
        if isinstance(each, Standing) and each.state.runner:
            runners.add(each.state.runner)
    return await ledger.monitor.look_up(approvals, runners)


def describe(head: Head, index: int, facts: Result | Standing, looked_up: LookedUp) -> CallStatus:
    call = head.calls[index]
    if isinstance(facts, Result):
        spans, result = timeline.of_ended(head.created, facts, looked_up.decided), head.tool_result(facts)
        return CallStatus(index, call.id, call.name, result.status, result.attempts, None, spans, result)
    state = _SHOWN_AS.get(facts.state.state, facts.state.state)
    return CallStatus(
        index=index,
        id=call.id,
        name=call.name,
        state=state,
        attempts=facts.log.attempts + (state == "running"),
        approval_id=facts.state.approval,
        timeline=timeline.of_unfinished(head.created, facts, looked_up.decided),
        result=None,
        progress=facts.progress,
        worker=looked_up.workers.get(facts.state.runner or ""),
    )


async def _reason(ledger: Ledger, calls: list[CallStatus], counts: dict[str, int]) -> str:
    reasons: list[str] = []
    if queued := Counter(call.name for call in calls if call.state == "queued"):
        fleet, memory = await read_overview(ledger), await ledger.server.memory()
        own_names = stand_ins(fleet.catalog)
        whys = {name: fleet.why_queued(own_names.get(name, name), memory) for name in sorted(queued)}
        reasons += [*dict.fromkeys(filter(None, whys.values()))][:_MOST_REASONS]
        if in_turn := sum(count for name, count in queued.items() if not whys[name]):
            reasons.append(f"{in_turn} {IN_TURN}")
    for state in ("awaiting_approval", "retrying", "running"):
        if state in counts:
            reasons.append(f"{counts[state]} {state.replace('_', ' ')}")
    return "; ".join(reasons)
