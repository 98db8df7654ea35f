"""Starts an attempt for each call of a claim."""

import asyncio
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from toolfleet_broker.ledger.records import CALLS, ERRANDS, PROBES, SOLO, Options, Progress, StoredCall
from toolfleet_registry.context import RunContext
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.gate import Grant
from toolfleet_registry.execution.timeouts import Timeouts
from toolfleet_registry.providers.schemas import unknown_tool
from toolfleet_worker.followups.errands import Errand
from toolfleet_worker.runner.held import HeldCall, Probe, TracedCall
from toolfleet_worker.runner.reports import Claim
from toolfleet_worker.runner.slots import slot_for
from toolfleet_worker.telemetry import tracing

if TYPE_CHECKING:
    from toolfleet_worker.runner.engine import Engine

_CACHE_FROM_BYTES = 8192
_CACHED_BATCHES = 8

_read_options = msgspec.json.Decoder(Options).decode
_read_calls = msgspec.json.Decoder(list[StoredCall]).decode
_read_progress = msgspec.json.Decoder(list[Progress | None]).decode
_read_grants = msgspec.json.Decoder(list[Grant | None]).decode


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

    def start(self, number: str, now: int, claims: list[list[bytes]]) -> None:
        """Each claim is what `take` in claim.lua returns."""
        kinds = {PROBES: Probe, ERRANDS: HeldCall} | dict.fromkeys(
            (CALLS, SOLO), TracedCall if tracing.is_on() else HeldCall
        )
        for claim in claims:
            self._start(number, now, claim, kinds)
        while len(self.cached) > _CACHED_BATCHES:
            del self.cached[next(iter(self.cached))]

    def _start(self, number: str, now: int, claim: list[bytes], kinds: dict[str, type[HeldCall]]) -> None:
        engine, batch, lane = self._engine, claim[0].decode(), claim[1].decode()
        calls = _read_calls(b"[%b]" % claim[3])
        options = _read_options(claim[2]) if claim[2] else self.cached[batch]
        if len(claim[2]) >= _CACHE_FROM_BYTES:
            self.cached[batch] = options
        tool = self.errand if lane == ERRANDS else engine.offer.served.get(lane[1:])
        if tool is None:
            for call in calls:
                engine.reports.end(Claim(batch, number, call.index, now), self._unknown(lane[1:]), now)
            return
        slot, kind = slot_for(tool, lane), kinds[lane[0]]
        engine.slots.change(slot, -len(calls))
        earlier = None
        if len(claim) > 4:
            earlier = list(
                zip(_read_progress(b"[%b]" % claim[4]), _read_grants(b"[%b]" % claim[5]), strict=True)
            )
        timeouts, at, settings = self._timeouts, engine.clock(), engine.settings
        shared = (options.identity, options.session_id, options.state, self.deps, batch)
        for position, call in enumerate(calls):
            held = kind(tool, bytes(call.arguments), RunContext(*shared, call.id, call.index))
            held.engine, held.options, held.slot, held.claimed_at = engine, options, slot, at
            held.claim = Claim(batch, number, call.index, now)
            held.timeout, held.retries = options.timeout or settings.call_timeout, options.retries
            held.max_result_bytes = settings.max_result_bytes
            if call.pause:
                held.approver = "pause"
            if earlier:
                _resume(held, *earlier[position])
            engine.held[batch, call.index] = held
            held.start(timeouts)


def _resume(held: HeldCall, progress: Progress | None, grant: Grant | None) -> None:
    held.grant, held.claim.progress = grant, progress
    if progress:
        held.ctx.attempt, held.crashes, held.cleared = (
            progress.attempts + 1,
            progress.crashes,
            progress.cleared,
        )
