"""The one pipeline: validate, approve, authorise, run, render, and decide on a retry."""

import asyncio
from collections.abc import Awaitable
from functools import lru_cache, partial
from typing import Any

from toolfleet_registry.context import RunContext, current_call
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.failures import after_error, after_timeout
from toolfleet_registry.execution.gate import Grant, granted_arguments, judge
from toolfleet_registry.execution.log_records import hide_from_logs
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.terms import History, Terms, needs_preparing
from toolfleet_registry.execution.threads import LoopPortal, current_portal, run_to_end, start_in_thread
from toolfleet_registry.execution.timeouts import ThreadTime, Timeouts
from toolfleet_registry.masking import spellings
from toolfleet_registry.tools.approvers import is_gate
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.conditions import require_available

PREPARE_SECONDS = 300.0
"""The least time that a condition, an approver and a credential provider get together."""
CLEAN_UP_SECONDS = 1.0
"""How long a cancelled coroutine may take to end before its call settles without it."""
_SHORTEST_TIMER = 0.002

_spellings = lru_cache(1024)(spellings)


class Attempt:
    """One attempt at one call. A subclass hears how it ended through `finish`, exactly once.

    All methods run on the loop's thread, but for the body of a blocking tool and what it calls.
    """

    __slots__ = (
        *("tool", "arguments", "ctx", "terms", "history", "grant", "task", "thread_time"),
        *("was_prepared", "passed", "began", "ended", "in_thread"),
        *("_timeouts", "_ticket", "_portal", "_cleared", "_expired", "_limit", "_since"),
    )

    def __init__(
        self,
        tool: BaseTool,
        arguments: bytes,
        ctx: RunContext,
        terms: Terms,
        history: History,
        grant: Grant | None,
        timeouts: Timeouts,
    ) -> None:
        self.tool = tool
        self.arguments = arguments
        self.ctx = ctx
        self.terms = terms
        self.history = history
        self.grant = grant
        self.task: asyncio.Task[None] | None = None
        self.thread_time: ThreadTime | None = None
        self.was_prepared = self.began = self.ended = False
        self.passed: dict[str, Any] | None = None
        """The validated arguments, if an approver let them through without asking anybody."""
        self.in_thread = False
        """Whether a thread has the body. It can't be stopped, so it may outlast the attempt."""
        self._timeouts = timeouts
        self._portal: LoopPortal | None = None
        self._cleared: str | None = None
        self._expired = False
        self._limit: float | None = None
        self._since = 0.0
        # The body takes this to begin, and `withdraw` to keep it from beginning. A pop is atomic.
        self._ticket = [True]

    def finish(self, outcome: Outcome) -> None:
        raise NotImplementedError

    async def is_first(self, arguments: dict[str, Any]) -> bool:
        """Whether this call has its values for the tool's `unique_by` to itself."""
        return True

    async def may_begin(self) -> bool:
        """The last word before the body of a tool that was prepared."""
        return True

    def run_body(self, arguments: dict[str, Any]) -> Awaitable[Outcome]:
        """Run `body` on the loop."""
        return self.body(arguments)

    def run_blocking_body(self, arguments: dict[str, Any]) -> Outcome:
        """Run `body` in this thread."""
        return run_to_end(self.body(arguments))

    def thread_ended(self) -> None:
        """The thread that outlasted this attempt is free again."""

    def start(self) -> None:
        self.task = self._timeouts.loop.create_task(self._run())

    def withdraw(self) -> bool:
        """Keep the body from beginning. False if it has."""
        return self._take_ticket() or not self.began

    def abort(self, outcome: Outcome) -> None:
        """End now with `outcome`, and stop the body where that is possible."""
        if not self.ended:
            self._cancel()
            self._end(outcome)

    async def _run(self) -> None:
        ctx = self.ctx
        current_call.set(ctx)
        ctx.max_result_bytes = self.terms.max_result_bytes
        if secrets := self.tool.masked:
            self._hide(secrets)
        try:
            outcome = await self.attempt()
        except GeneratorExit:
            raise
        except BaseException as error:
            outcome = self._failed(error)
        if outcome is not None:
            self._end(outcome)
        self.task = None  # Breaks a cycle, so that a finished attempt is freed at once.

    def needs_preparing(self) -> bool:
        return needs_preparing(self.tool, self.grant) or is_gate(self.terms.approver)

    async def attempt(self) -> Outcome | None:
        """None once a thread has the body, and will end the attempt."""
        if self.needs_preparing():
            arguments, refusal = await self._prepare()
            if refusal:
                return refusal
        else:
            arguments = self.tool.validate(self.arguments)
        self.limit(self.terms.timeout)
        if self.tool.blocking:
            self.start_thread(arguments)
            return None
        if not self._take_ticket():
            raise asyncio.CancelledError
        self.began = True
        return await self.run_body(arguments)

    async def _prepare(self) -> tuple[dict[str, Any], Outcome | None]:
        tool, ctx, timeout = self.tool, self.ctx, self.terms.timeout
        self.was_prepared = True
        self.limit(timeout and max(timeout, PREPARE_SECONDS))
        arguments, verdict = await self.admit()
        if verdict:
            if verdict.status != "ok":
                return arguments, verdict
            self._cleared, self.passed = verdict.digest, None if self.grant else arguments
        if tool.policy.auth:
            ctx.credential = await tool.policy.auth.resolve(ctx, tool.name)
            self._hide(_spellings((*tool.secrets, *ctx.credential.secrets())))
        if not await self.may_begin():
            return arguments, self._stopped()
        await tool.warm_up()
        if self.ended or self._expired:  # A user's function swallowed the cancellation.
            raise asyncio.CancelledError
        return arguments, None

    async def admit(self) -> tuple[dict[str, Any], Outcome | None]:
        """The validated arguments of an available tool, and the gate's verdict if there is a gate."""
        tool, grant, approver = self.tool, self.grant, self.terms.approver
        await require_available(tool, self.ctx)
        arguments = self.validated()
        if tool.policy.unique_by and not await self.is_first(arguments):
            return arguments, self._stopped()
        if grant or is_gate(approver) or is_gate(tool.policy.approver):
            return arguments, await judge(tool, arguments, approver, grant, self.history.cleared, self.ctx)
        return arguments, None

    def validated(self) -> dict[str, Any]:
        """The arguments that would run."""
        tool, grant = self.tool, self.grant
        return granted_arguments(tool, self.arguments, grant) if grant else tool.validate(self.arguments)

    def _stopped(self) -> Outcome:
        return outcomes.cancelled("it was stopped", ran=False, ran_before=bool(self.history.attempts))

    def _hide(self, secrets: tuple[str, ...]) -> None:
        self.ctx.secrets = secrets
        hide_from_logs(secrets)

    def _take_ticket(self) -> bool:
        try:
            return self._ticket.pop()
        except IndexError:
            return False

    async def body(self, arguments: dict[str, Any]) -> Outcome:
        """Run the tool. Whatever it raises becomes an outcome."""
        try:
            return outcomes.returned(await self.tool.invoke(self.ctx, arguments), self.ctx)
        except GeneratorExit:
            raise
        except BaseException as error:  # Also sys.exit() and a tool's own CancelledError: neither is ours.
            return self._failed(error)

    def start_thread(self, arguments: dict[str, Any]) -> None:
        self.in_thread, self._portal = True, LoopPortal(self._timeouts.loop)
        start_in_thread(partial(self._run_in_thread, arguments)).add_done_callback(self._leave_thread)

    def _run_in_thread(self, arguments: dict[str, Any]) -> Outcome | None:
        # Set first, so that a `withdraw` which finds the ticket gone can't take the body for unstarted.
        self.began = bool(self._ticket)
        if not self._take_ticket():
            self.began = False
            return None
        assert self._portal
        current_portal.set(self._portal)
        self._since, self.thread_time = self._timeouts.now(), ThreadTime()
        return self.run_blocking_body(arguments)

    def _leave_thread(self, answer: asyncio.Future[tuple[Any, BaseException | None]]) -> None:
        outcome, error = answer.result()
        self.in_thread = False
        if self.ended:
            self.thread_ended()
        else:
            self._end(outcome if error is None else self._failed(error))

    def limit(self, seconds: float | None) -> None:
        """Time out the present stage after `seconds` of the call's own time."""
        self._limit = seconds
        if seconds:
            self._since = self._timeouts.set(self._check_time, seconds)
        else:
            self._timeouts.clear(self._check_time)

    def time_left(self) -> float:
        if not self._limit:
            return float("inf")
        elapsed = self._timeouts.now() - self._since
        if self.in_thread:
            elapsed = self.thread_time.elapsed(elapsed) if self.thread_time else 0
        return self._limit - elapsed

    def charge(self, seconds: float) -> bool:
        """Count time in which this call blocked the loop. True if it has run out, and must be interrupted."""
        self._since -= seconds
        if (left := self.time_left()) <= 0:
            self._expire()
        elif self._limit:
            self._timeouts.set(self._check_time, left)
        return left <= 0

    def _check_time(self) -> None:
        if (left := self.time_left()) > _SHORTEST_TIMER:
            self._timeouts.set(self._check_time, left)
        else:
            self._expire()

    def _expire(self) -> None:
        if self._expired or self.in_thread:
            self.abort(self._timed_out(stopped=False))
        elif not self.ended:
            self._expired = True
            self._cancel()
            self.limit(CLEAN_UP_SECONDS)

    def _cancel(self) -> None:
        self._take_ticket()
        if self.task:
            self.task.cancel()
        if self._portal:
            self._portal.cancel()

    def _end(self, outcome: Outcome) -> None:
        if not self.ended:
            self.ended = True
            self._timeouts.clear(self._check_time)
            if self._cleared:
                outcome.digest = self._cleared
            self.finish(outcome)

    def _timed_out(self, stopped: bool) -> Outcome:
        if not self.began:
            content = "Error: TimeoutError: its condition, approver or credential provider did not answer."
            return Outcome("timeout", f"{content} The tool did not run.")
        tool = self.tool
        return after_timeout(
            self.terms, self.history, stopped=stopped and tool.stoppable, retry_timeouts=tool.retry_timeouts
        )

    def _failed(self, error: BaseException) -> Outcome:
        if self.ended:
            return Outcome("cancelled")  # Nobody waits for it.
        if self._expired:
            return self._timed_out(stopped=True)
        return after_error(error, self.tool.name, self.ctx, self.terms, self.history, began=self.began)
