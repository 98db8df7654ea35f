"""An attempt at a call that this worker has claimed."""

import asyncio
import logging
from typing import TYPE_CHECKING

from msgspec import Raw

from toolfleet_broker.ledger.approvals import Request
from toolfleet_broker.ledger.records import Options, encode
from toolfleet_broker.ledger.reports import Claimed
from toolfleet_broker.ledger.runners import INTERNAL
from toolfleet_registry.execution.attempt import Attempt, prepares
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.stored_changes import encode_changes
from toolfleet_registry.tools.conditions import require_available
from toolfleet_worker.runner.reports import report_end, report_pause
from toolfleet_worker.telemetry import tracing

if TYPE_CHECKING:
    from toolfleet_worker.runner.engine import Engine

STOPPED = Outcome("cancelled", "Error: the call was cancelled.")
"""Ends an attempt whose call the ledger has settled or given to another worker."""
HANDED_BACK = Outcome("cancelled")
"""Ends an attempt whose body has not begun, so that another worker takes the call."""

log = logging.getLogger("toolfleet.call")


class HeldCall(Attempt):
    engine: "Engine"
    claim: Claimed
    options: Options
    slot: str
    lent = False
    claimed_at: float
    """On the loop's clock; `claim.at` is the same moment on Redis's."""
    permission: asyncio.Future[bool] | None = None
    span: tracing.Span | None = None

    async def may_begin(self) -> bool:
        if not prepares(self.tool):
            return True
        # Until the ledger hears this, it knows that the body has not run and can move the call elsewhere.
        self.permission = asyncio.get_running_loop().create_future()
        self.engine.ask_to_begin(self)
        return await self.permission

    def finish(self, outcome: Outcome) -> None:
        engine, claim = self.engine, self.claim
        engine.let_go(self)
        if outcome is HANDED_BACK:
            engine.reports.release(claim)
            return
        if outcome is STOPPED:
            outcome = Outcome(outcome.status, outcome.content, ran=self.began)
        seconds = engine.clock() - self.claimed_at
        now = claim.at + round(seconds * 1000, 2)
        if self.slot != INTERNAL:
            self._observe(outcome, seconds)
        if outcome.status == "paused":
            request = Request(self.ctx.call_id, self.tool.description, self.ctx.identity, self.ctx.session_id)
            report_pause(engine.reports, claim, outcome, now, request, engine.settings)
            return
        outcome, changes = encode_changes(outcome, self.ctx)
        if self.grant and self.grant.edit is not None and outcome.retry_in is None:
            _tell_of_edit(outcome, str(self.grant.arguments, "utf-8"))
        report_end(engine.reports, claim, outcome, now, self.cleared, Raw(changes))

    def _observe(self, outcome: Outcome, seconds: float) -> None:
        if outcome.status != "paused":
            self.engine.tally.add(self.tool.name, outcome.status, seconds)
        if self.span:
            tracing.end(self.span, outcome)
        if log.isEnabledFor(logging.DEBUG) or self.engine.settings.log_arguments:
            fields = {"batch_id": self.claim.batch, "call_id": self.ctx.call_id, "index": self.claim.index}
            if self.engine.settings.log_arguments:
                fields["arguments"] = self.arguments.decode()
            log.info(
                "%s: %s in %.1f ms", self.tool.name, outcome.status, seconds * 1000, extra={"call": fields}
            )


class TracedCall(HeldCall):
    """Used while the worker has an OpenTelemetry provider."""

    async def attempt(self) -> Outcome:
        self.span = tracing.start(self.tool.name, self.ctx, self.options.trace, self.claim)
        return await super().attempt()


class Probe(HeldCall):
    """Answers whether a tool is available, or whether edited arguments would pass. Runs no body."""

    async def attempt(self) -> Outcome:
        self.limit(self.engine.settings.call_timeout)
        if self.options.check == "when":
            await require_available(self.tool, self.ctx)
            return Outcome("ok")
        self.approver = "pause"
        _, verdict = await self.admit()
        assert verdict is not None
        if verdict.status == "denied":
            return Outcome("denied", "the tool's policy denies these arguments")
        return Outcome("ok", None, encode({"digest": verdict.digest, "arguments": verdict.arguments}))


def _tell_of_edit(outcome: Outcome, arguments: str) -> None:
    content = outcome.value.decode() if outcome.content is None else outcome.content
    outcome.value = outcome.value or encode(content)
    shown = arguments if len(arguments) <= 2000 else f"{arguments[:2000]}…"
    outcome.content = f"{content}\n[The approver edited the arguments. The call ran with: {shown}]"
