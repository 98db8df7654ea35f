"""Tells those who watch a worker of each attempt: Celery's signals and events, logs, spans and statistics."""

import logging
from collections import Counter, deque

from celery.exceptions import TimeLimitExceeded

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.monitor.statistics import Tally
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.masking import mask_text
from toolfleet_worker.celery.events import TaskEvents
from toolfleet_worker.celery.tasks import HIDDEN, Execution, Tracer, error_of
from toolfleet_worker.runner.attempts import ToolAttempt
from toolfleet_worker.runner.worker import Worker
from toolfleet_worker.telemetry import tracing

log = logging.getLogger("toolfleet.call")


def log_loss(tool: str, batch: str, index: int, identity: str | None, outcome: Outcome) -> None:
    """For a call that ended with its process."""
    ids = {"batch_id": batch, "index": index, "identity": identity}
    about = (index, batch, tool, identity, outcome.status)
    log.error("call %d of batch %s, to %s for the identity %r, ended as %s", *about, extra={"call": ids})


class Observer:
    def __init__(self, worker: Worker) -> None:
        self._tally = Tally()
        self.has_counts = False
        self.events = TaskEvents(worker.app, worker.name, worker.memory.events_on)
        self._worker, self._shows_arguments = worker, worker.settings.log_arguments
        self._tracers: dict[str, Tracer] = {}
        self._started: deque[str] = deque()

    def tracer_for(self, tool: str) -> Tracer:
        if (tracer := self._tracers.get(tool)) is None:
            worker = self._worker
            tracer = self._tracers[tool] = Tracer(worker.app, worker.name, tool, worker.plan.queue_of[tool])
        return tracer

    def began(self, attempt: ToolAttempt) -> None:
        """In the body's thread."""
        self._started.append(attempt.tool.name)
        if self.events.switch.value and attempt.execution:
            self.events.started(attempt.execution.request, self._shown(attempt, attempt.arguments))

    def take_started(self) -> dict[str, int]:
        """How many bodies of each tool have begun since this was last asked."""
        started = self._started
        return Counter([started.popleft() for _ in range(len(started))]) if started else {}

    def ended(self, attempt: ToolAttempt, outcome: Outcome, seconds: float) -> None:
        name = attempt.tool.name
        if outcome.status == "lost" and outcome.retry_in is None:
            log_loss(name, attempt.ctx.batch_id, attempt.ctx.index, attempt.ctx.identity, outcome)
        if outcome.ran or outcome.status not in ("paused", "cancelled"):
            self._tally.add(name, outcome.status, seconds)
            self.has_counts = True
        if attempt.span:
            tracing.end(attempt.span, outcome)
        if execution := attempt.execution:
            if execution.outcome is None:
                self._abandon(attempt, execution, outcome)
            elif self.events.switch.value:
                self._send_event(attempt, outcome, seconds)
        if self._shows_arguments or log.isEnabledFor(logging.DEBUG):
            ctx = attempt.ctx
            fields = {"batch_id": ctx.batch_id, "call_id": ctx.call_id, "index": ctx.index}
            if self._shows_arguments:
                fields["arguments"] = self._shown(attempt, attempt.arguments)
            log.info("%s: %s in %.1f ms", name, outcome.status, seconds * 1000, extra={"call": fields})

    async def send_counts(self, ledger: Ledger) -> None:
        self.has_counts = False
        await self._tally.send(ledger)

    def revoked(self, attempt: ToolAttempt, terminated: bool) -> None:
        tracer = self.tracer_for(attempt.tool.name)
        tracer.signal_revoked(tracer.request(attempt.task_id, attempt.history.attempts, None), terminated)
        self.events.revoked(attempt.task_id, terminated)

    def _send_event(self, attempt: ToolAttempt, outcome: Outcome, seconds: float) -> None:
        if outcome.status == "ok":
            result = outcome.value if outcome.content is None else outcome.content.encode()
            self.events.succeeded(attempt.task_id, self._shown(attempt, result), seconds)
        else:
            secrets = attempt.ctx.secrets
            self.events.failed(
                attempt.task_id, error_of(outcome, secrets), outcome.retry_in is not None, secrets
            )

    def _abandon(self, attempt: ToolAttempt, execution: Execution, outcome: Outcome) -> None:
        """The attempt has ended while its body is still inside the tracer."""
        execution.is_abandoned = True
        if outcome.status == "cancelled" and outcome.retry_in is None:
            self.revoked(attempt, terminated=True)
            return
        if outcome.status == "timeout":
            log.error(
                "%s ran past its timeout of %g s, and can't be stopped",
                attempt.tool.name,
                attempt.terms.timeout,
            )
        self.cut_off(attempt.tool.name, attempt.task_id, attempt.history.attempts, outcome)

    def cut_off(self, tool: str, task_id: str, retries: int, outcome: Outcome) -> None:
        """Tell Celery's listeners of an attempt whose tracer never saw it end."""
        error = TimeLimitExceeded(outcome.content) if outcome.status == "timeout" else error_of(outcome)
        if tool in self._worker.registry:
            tracer = self.tracer_for(tool)
            tracer.signal_ending(tracer.request(task_id, retries, None), error, outcome.retry_in)
        self.events.failed(task_id, error, outcome.retry_in is not None)

    def _shown(self, attempt: ToolAttempt, text: bytes) -> str:
        return mask_text(text.decode(), attempt.ctx.secrets) if self._shows_arguments else HIDDEN
