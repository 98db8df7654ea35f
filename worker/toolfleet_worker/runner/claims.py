"""Builds an attempt for each call that an exchange has claimed."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from toolfleet_broker.ledger.records import Options
from toolfleet_broker.ledger.reports import Claimed
from toolfleet_broker.ledger.runners import Claim
from toolfleet_broker.ledger.session import Session
from toolfleet_registry.context import Progress, RunContext
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.terms import Terms, needs_preparing
from toolfleet_registry.providers.schemas import unknown_tool
from toolfleet_registry.tools.approvers import Approver
from toolfleet_registry.tools.base import BaseTool
from toolfleet_worker.followups.tool import Followups
from toolfleet_worker.runner.attempts import (
    CheckAttempt,
    ClaimedAttempt,
    FollowupAttempt,
    Origin,
    Owner,
    ToolAttempt,
    task_id_of,
)
from toolfleet_worker.runner.marks import Marks
from toolfleet_worker.runner.plan import Assignment
from toolfleet_worker.runner.reporting import history_of, report_end
from toolfleet_worker.runner.shared_memory import batch_number
from toolfleet_worker.runner.worker import Worker
from toolfleet_worker.telemetry import tracing

_CACHE_FROM_BYTES = 8192
_CACHED_BATCHES = 8
_KINDS = {"call": ToolAttempt, "suspect": ToolAttempt, "check": CheckAttempt, "followup": FollowupAttempt}

CallKey = tuple[str, int]
"""A batch and an index."""


class _Served(Struct):
    """A tool, with what is the same for all its calls."""

    tool: BaseTool
    number: int
    """Its place in the registry, or -1 for the fleet's own work."""
    needs_preparing: bool
    usual_terms: Terms
    """Where the batch sets neither a timeout nor retries."""


class _Slice(Struct):
    """What the claims of one exchange share, and the attempts that they have given so far."""

    owner: Owner
    session: Session
    now: int
    claimed_at: float
    is_traced: bool
    options: dict[str, Options] = {}
    attempts: list[ClaimedAttempt] = []


class ClaimReader:
    def __init__(
        self,
        worker: Worker,
        assignment: Assignment,
        deps: Any,
        followups: Followups,
        marks: Marks,
        on_progress: Callable[[RunContext, Progress], None],
    ) -> None:
        self._settings, self._deps, self._followups = worker.settings, deps, followups
        self._marks, self._on_progress = marks, on_progress
        numbers = {name: number for number, name in enumerate(worker.registry)}
        tools = worker.registry.runnable
        self._served = {name: self._serve(tools[name], numbers[name]) for name in assignment.tools}
        self._unknown = lru_cache(256)(lambda name: outcomes.invalid(unknown_tool(name, worker.registry)))
        self.cached: dict[str, Options] = {}
        """The options of batches with a large state, which Redis then need not send with every claim."""

    def attempts(
        self, owner: Owner, session: Session, claims: Sequence[Claim], now: int
    ) -> list[ClaimedAttempt]:
        """Marked, and not yet started."""
        taken = _Slice(owner, session, now, time.monotonic(), tracing.is_on())
        for claim in claims:
            if claim.kind == "followup":
                self._read(taken, claim, self._serve(self._followups.following(claim.parent), -1))
            elif served := self._served.get(claim.tool):
                self._read(taken, claim, served)
            else:
                self._answer_unknown(taken, claim)
        self._marks.all_taken(session.number)
        while len(self.cached) > _CACHED_BATCHES:
            del self.cached[next(iter(self.cached))]
        return taken.attempts

    def _serve(self, tool: BaseTool, number: int) -> _Served:
        settings = self._settings
        terms = Terms.of(tool.policy, settings.call_timeout, 0, None, settings.max_result_bytes)
        return _Served(tool, number, needs_preparing(tool, None), terms)

    def _answer_unknown(self, taken: _Slice, claim: Claim) -> None:
        self._options(taken, claim)  # The batch's other claims count on them.
        for call in claim.calls:
            claimed = Claimed(claim.batch, call.index, taken.session.number, taken.now, claim.read_log())
            report_end(taken.session.reports, claimed, self._unknown(claim.tool), taken.now)

    def _read(self, taken: _Slice, claim: Claim, served: _Served) -> None:
        session, tool, options = taken.session, served.tool, self._options(taken, claim)
        log, grant = claim.read_log(), claim.read_grant()
        origin = Origin(
            owner=taken.owner,
            timeouts=taken.owner.timeouts,
            reports=session.reports,
            runner=session.runner,
            tool=tool,
            options=options,
            history=history_of(log),
            grant=grant,
            slot=claim.slot,
            asks_to_begin=claim.asks_to_begin,
            in_doubt=claim.in_doubt,
            needs_preparing=claim.asks_to_begin or served.needs_preparing or grant is not None,
            is_suspect=claim.kind == "suspect",
            is_traced=taken.is_traced,
            claimed_at=taken.claimed_at,
        )
        kind, terms = _KINDS[claim.kind], self._terms(served, claim, options)
        batch, exchange, attempt_number = claim.batch, session.number, origin.history.attempts + 1
        marked_batch, marked_tool = batch_number(batch), served.number if kind is ToolAttempt else -1
        is_unique, timeout = bool(tool.policy.unique_by), terms.timeout or 0
        for call in claim.calls:
            index = call.index
            ctx = RunContext(
                options.identity,
                options.session_id,
                options.state,
                self._deps,
                batch,
                call.id,
                index,
                attempt_number,
                key_base=options.key_base,
                key_index=options.key_index,
                on_progress=self._on_progress,
            )
            task_id = task_id_of(options, batch, index)
            mark = self._marks.take(exchange, marked_batch, index, marked_tool, timeout, task_id)
            claimed = Claimed(batch, index, exchange, taken.now, log, is_unique)
            own_terms = self._terms(served, claim, options, call.approver) if call.pause else terms
            taken.attempts.append(kind(origin, bytes(call.arguments), ctx, own_terms, claimed, task_id, mark))

    def _options(self, taken: _Slice, claim: Claim) -> Options:
        if claim.options is None:
            return taken.options.get(claim.batch) or self.cached[claim.batch]
        options = taken.options[claim.batch] = claim.read_options()
        if len(claim.options) >= _CACHE_FROM_BYTES:
            self.cached[claim.batch] = options
        return options

    def _terms(self, served: _Served, claim: Claim, options: Options, approver: Approver = None) -> Terms:
        settings = self._settings
        if claim.kind == "check":
            return Terms(settings.call_timeout, idempotent=True, approver="pause")
        if not (options.timeout or options.retries or approver):
            return served.usual_terms
        timeout = options.timeout or settings.call_timeout
        retries = 0 if claim.grant else options.retries  # It was gated, even if its tool is no longer.
        return Terms.of(served.tool.policy, timeout, retries, approver, settings.max_result_bytes)
