"""Starts an attempt for each call of a claim."""

import asyncio
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from toolfleet_broker.ledger.records import Options
from toolfleet_broker.ledger.reports import Claimed
from toolfleet_broker.ledger.runners import Claim
from toolfleet_registry.context import RunContext
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.timeouts import Timeouts
from toolfleet_registry.providers.schemas import unknown_tool
from toolfleet_worker.followups.errands import Errand
from toolfleet_worker.runner.held import HeldCall, Probe, TracedCall
from toolfleet_worker.runner.reports import report_end
from toolfleet_worker.telemetry import tracing

if TYPE_CHECKING:
    from toolfleet_worker.runner.engine import Engine

_CACHE_FROM_BYTES = 8192
_CACHED_BATCHES = 8


class Starter:
    def __init__(self, engine: "Engine") -> None:
        self.deps: Any = None
        self.errand = Errand(engine.settings)
        self.cached: dict[str, Options] = {}
        """The options of batches with a large state, which Redis then need not send with every claim."""
        self._engine = engine
        self._unknown = lru_cache(maxsize=256)(
            lambda name: outcomes.invalid(unknown_tool(name, engine.offer.served))
        )

    @cached_property
    def _timeouts(self) -> Timeouts:
        return Timeouts(asyncio.get_running_loop())

    def start(self, number: int, now: int, claims: Sequence[Claim]) -> None:
        runs = TracedCall if tracing.is_on() else HeldCall
        kinds = {"check": Probe, "followup": HeldCall, "call": runs, "suspect": runs}
        for claim in claims:
            self._start(number, now, claim, kinds[claim.kind])
        while len(self.cached) > _CACHED_BATCHES:
            del self.cached[next(iter(self.cached))]

    def _start(self, number: int, now: int, claim: Claim, kind: type[HeldCall]) -> None:
        engine, batch, calls = self._engine, claim.batch, claim.read_calls()
        options = claim.read_options() or self.cached[batch]
        if claim.options and len(claim.options.data) >= _CACHE_FROM_BYTES:
            self.cached[batch] = options
        tool = (
            self.errand.following(claim.parent)
            if claim.kind == "followup"
            else engine.offer.served.get(claim.tool)
        )
        if tool is None:
            for call in calls:
                report_end(
                    engine.reports, Claimed(batch, call.index, number, now), self._unknown(claim.tool), now
                )
            return
        engine.slots.change(claim.slot, -len(calls))
        log, grant = claim.read_log(), claim.read_grant()
        timeouts, at, settings = self._timeouts, engine.clock(), engine.settings
        shared = (options.identity, options.session_id, options.state, self.deps, batch)
        for call in calls:
            ctx = RunContext(*shared, call.id, call.index, key_base=options.key_base)
            held = kind(tool, bytes(call.arguments), ctx)
            held.engine, held.options, held.slot, held.claimed_at = engine, options, claim.slot, at
            held.claim = Claimed(batch, call.index, number, now, log)
            held.timeout, held.retries = options.timeout or settings.call_timeout, options.retries
            held.max_result_bytes = settings.max_result_bytes
            if call.pause:
                held.approver = "pause"
            if log:
                held.grant, held.crashes, held.cleared = grant, log.crashes, log.cleared
                ctx.attempt = log.attempts + 1
            engine.held[batch, call.index] = held
            held.start(timeouts)
