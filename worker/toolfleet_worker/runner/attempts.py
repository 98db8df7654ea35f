"""The kinds of attempt that a runner makes: at a tool's call, at a check, and at a follow-up."""

import asyncio
import random
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

from msgspec import Struct
from redis.exceptions import OutOfMemoryError

from toolfleet_broker.errors import FleetFull
from toolfleet_broker.ledger.new_approval import pass_facet
from toolfleet_broker.ledger.records import Options
from toolfleet_broker.ledger.reports import Claimed, Reports
from toolfleet_broker.ledger.runners import Answer
from toolfleet_registry.context import RunContext
from toolfleet_registry.execution.attempt import Attempt
from toolfleet_registry.execution.gate import Grant, answer_about_edit
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.terms import History, Terms
from toolfleet_registry.execution.threads import run_to_end
from toolfleet_registry.execution.timeouts import Timeouts
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.conditions import require_available
from toolfleet_worker.celery.tasks import Body, Execution, Tracer
from toolfleet_worker.runner.greenlets import Greenlets, wait_for
from toolfleet_worker.runner.interrupts import current_attempt
from toolfleet_worker.runner.shared_memory import PREPARING, RUNNING, WAITING, Mark
from toolfleet_worker.telemetry import tracing

HANDED_BACK = Outcome("cancelled")
"""Ends an attempt that does not count, and queues its call again."""

_SHORTEST_WAIT_FOR_ROOM, _LONGEST_WAIT_FOR_ROOM = 2, 15
_WAIT_OVER_WORK = 20
"""A follow-up that found Redis full waits this many times as long as it took, since large ones cost much."""


class Owner(Protocol):
    """What an attempt needs of its runner."""

    timeouts: Timeouts
    greenlets: Greenlets

    def answer_for(self, attempt: "ClaimedAttempt") -> Awaitable[Answer]: ...
    async def preparing(self, attempt: "ClaimedAttempt") -> None: ...
    async def prepared(self, attempt: "ClaimedAttempt") -> None: ...
    def tracer_for(self, tool: str) -> Tracer: ...
    def began(self, attempt: "ToolAttempt") -> None: ...
    def ended(self, attempt: "ClaimedAttempt", outcome: Outcome) -> None: ...
    def thread_ended(self, attempt: "ClaimedAttempt") -> None: ...


class Origin(Struct, eq=False):
    """What the calls of one claim share."""

    owner: Owner
    timeouts: Timeouts
    reports: Reports
    """Of the session that claimed them. Once that is fenced, nobody sends these."""
    runner: str
    """The id under which its runner claimed them."""
    tool: BaseTool
    options: Options
    history: History
    grant: Grant | None
    slot: str
    asks_to_begin: bool
    in_doubt: bool
    needs_preparing: bool
    is_suspect: bool
    is_traced: bool
    """Whether the process has an OpenTelemetry provider."""
    claimed_at: float
    """On the monotonic clock; `Claimed.at` is the same moment on Redis's."""


class ClaimedAttempt(Attempt):
    """An attempt at a call that a runner has claimed from the ledger."""

    __slots__ = (
        "claimed",
        "cpu_seconds",
        "execution",
        "mark",
        "origin",
        "refusal",
        "slot",
        "span",
        "task_id",
    )

    def __init__(
        self,
        origin: Origin,
        arguments: bytes,
        ctx: RunContext,
        terms: Terms,
        claimed: Claimed,
        task_id: str,
        mark: Mark,
    ) -> None:
        Attempt.__init__(
            self, origin.tool, arguments, ctx, terms, origin.history, origin.grant, origin.timeouts
        )
        self.origin = origin
        self.claimed = claimed
        self.task_id = task_id
        self.mark = mark
        self.slot: str | None = origin.slot
        """The kind that it has now."""
        self.refusal: Answer | None = None
        """The ledger's answer, where it was not to go on."""
        self.span: tracing.Span | None = None
        self.execution: Execution | None = None
        self.cpu_seconds: float | None = None
        """What a blocking tool's body used, once it has ended."""

    def finish(self, outcome: Outcome) -> None:
        self.origin.owner.ended(self, outcome)

    def thread_ended(self) -> None:
        self.origin.owner.thread_ended(self)


class FollowupAttempt(ClaimedAttempt):
    """No Celery task, since it runs no tool. However long Redis stays full, that uses up no retries."""

    __slots__ = ()

    async def run_body(self, arguments: dict[str, Any]) -> Outcome:
        outcome = await self.body(arguments)
        if outcome is HANDED_BACK:
            wait = max(_WAIT_OVER_WORK * (time.monotonic() - self.origin.claimed_at), _SHORTEST_WAIT_FOR_ROOM)
            await asyncio.sleep(min(wait, _LONGEST_WAIT_FOR_ROOM) * random.uniform(0.5, 1))
        return outcome

    def _failed(self, error: BaseException) -> Outcome:
        return HANDED_BACK if isinstance(error, FleetFull | OutOfMemoryError) else super()._failed(error)


class CheckAttempt(ClaimedAttempt):
    """Answers whether a tool is available, or whether edited arguments would pass. Runs no body."""

    __slots__ = ()

    async def attempt(self) -> Outcome:
        current_attempt.set(self)
        self.mark.stage = PREPARING
        self.limit(self.terms.timeout)
        if self.origin.options.check == "when":
            await require_available(self.tool, self.ctx)
            return Outcome("ok")
        _, verdict = await self.admit()
        assert verdict is not None
        return answer_about_edit(verdict)


class ToolAttempt(ClaimedAttempt):
    """Its body is one execution of the tool's Celery task."""

    __slots__ = ()

    def attempt(self) -> Coroutine[Any, Any, Outcome | None]:
        current_attempt.set(self)
        self.mark.stage = PREPARING
        if self.origin.is_traced:
            self.span = tracing.start(self.tool.name, self.ctx, self.origin.options.trace, self.claimed)
        return Attempt.attempt(self)

    async def admit(self) -> tuple[dict[str, Any], Outcome | None]:
        await self.origin.owner.preparing(self)
        # A call that may have run must take its unique values, even if its tool is not available now.
        if self.origin.in_doubt and not await self.is_first(self.validated()):
            return {}, self._stopped()
        return await Attempt.admit(self)

    async def is_first(self, arguments: dict[str, Any]) -> bool:
        uniqueness = self.tool.uniqueness(arguments)
        assert uniqueness is not None
        self.origin.reports.reserve(self.claimed, self.tool.name, uniqueness, self.ctx.identity)
        return await self._is_granted()

    async def may_begin(self) -> bool:
        await self.origin.owner.prepared(self)
        if not self.origin.asks_to_begin:
            return True
        # Until the ledger hears this, it knows that the body has not run and can move the call elsewhere.
        passed = self.passed
        facet = None if passed is None else pass_facet(self.tool, self.ctx.identity, self.arguments, passed)
        self.origin.reports.begin(self.claimed, facet, self.origin)
        return await self._is_granted()

    async def _is_granted(self) -> bool:
        limit = self._limit
        self.limit(None)  # Redis may be away for any time, which is not the call's own.
        if (answer := await self.origin.owner.answer_for(self)).verdict != "go":
            self.refusal = answer
        self.limit(limit)
        return self.refusal is None

    def needs_preparing(self) -> bool:
        return self.origin.needs_preparing or self.terms.approver is not None

    def start_thread(self, arguments: dict[str, Any]) -> None:
        self.mark.stage = WAITING
        super().start_thread(arguments)

    def run_body(self, arguments: dict[str, Any]) -> Awaitable[Outcome]:
        return self.origin.owner.greenlets.run(self._begin(arguments, wait_for).trace, self.mark.position)

    def run_blocking_body(self, arguments: dict[str, Any]) -> Outcome:
        self.mark.thread, self.mark.native_thread = threading.get_ident(), threading.get_native_id()
        outcome = self._begin(arguments, run_to_end).trace()
        assert self.thread_time
        self.cpu_seconds = self.thread_time.cpu_here()
        return outcome

    def _begin(self, arguments: dict[str, Any], drive: Callable[[Body], Outcome]) -> Execution:
        mark, owner = self.mark, self.origin.owner
        mark.began_at = time.monotonic()
        mark.stage = RUNNING
        tracer = owner.tracer_for(self.tool.name)
        request = tracer.request(self.task_id, self.history.attempts, self.terms.timeout)
        execution = Execution(tracer, request, arguments, self.body(arguments), drive, self.ctx.secrets)
        self.execution = execution
        owner.began(self)
        return execution


def task_id_of(options: Options, batch: str, index: int) -> str:
    """The same on every attempt."""
    return options.task_id or f"{batch}-{index}"
