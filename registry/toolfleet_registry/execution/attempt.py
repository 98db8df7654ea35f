"""The one pipeline: validate, approve, authorise, run, render, and decide on a retry."""

import asyncio
import logging
import traceback
from typing import Any

from toolfleet_registry.context import RunContext, current_call
from toolfleet_registry.errors import InvalidCall, ToolAuthRequired
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.gate import Grant, granted_arguments, judge
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.processes import ProcessDied
from toolfleet_registry.execution.timeouts import Timeouts
from toolfleet_registry.limits import MAX_RESULT_BYTES
from toolfleet_registry.masking import mask_text, mask_urls, spellings
from toolfleet_registry.tools.approvers import Approver, is_gate
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.conditions import require_available

PREPARE_SECONDS = 300.0
"""The least time that a condition, an approver and a credential provider get together."""
CLEAN_UP_SECONDS = 1.0
"""How long a cancelled coroutine may take to end before its call settles without it."""

log = logging.getLogger("toolfleet.call")
log.addHandler(logging.NullHandler())  # A failure is a result. Only a program that set up logging hears more.


def prepares(tool: BaseTool) -> bool:
    """Whether anything that can take time comes between a claim and the tool's body."""
    policy = tool.policy
    return bool(tool.conditions or policy.auth or policy.process or is_gate(policy.approver))


class Attempt:
    """One attempt at one call. A subclass hears how it ended through `finish`, exactly once."""

    # What the batch and earlier attempts say. Set those that apply before `start`.
    timeout: float | None = None
    retries = 0
    approver: Approver = None
    grant: Grant | None = None
    cleared: str | None = None
    crashes = 0
    max_result_bytes = MAX_RESULT_BYTES

    began = False
    ended = False
    _expired = False

    def __init__(self, tool: BaseTool, arguments: bytes, ctx: RunContext) -> None:
        self.tool = tool
        self.arguments = arguments
        self.ctx = ctx

    def finish(self, outcome: Outcome) -> None:
        raise NotImplementedError

    async def may_begin(self) -> bool:
        """The last word before the body of a tool that `prepares`."""
        return True

    def start(self, timeouts: Timeouts) -> None:
        policy = self.tool.policy
        if policy.timeout is not None:
            self.timeout = policy.timeout
        if policy.retries is not None:
            self.retries = policy.retries
        self._timeouts = timeouts
        self.task = timeouts.loop.create_task(self._run())

    def abort(self, outcome: Outcome) -> None:
        """End now with `outcome`, and stop the body where that is possible."""
        self.task.cancel()
        self._end(outcome)

    async def _run(self) -> None:
        current_call.set(self.ctx)
        try:
            outcome = await self.attempt()
        except GeneratorExit:
            raise
        except BaseException as error:  # Also sys.exit() and a tool's own CancelledError: neither is ours.
            if self.ended:
                return
            outcome = self._timed_out() if self._expired else self._failed(error)
        self._end(outcome)
        del self.task  # Breaks a cycle, so that a finished attempt is freed at once.

    async def attempt(self) -> Outcome:
        tool, ctx = self.tool, self.ctx
        ctx.secrets, ctx.max_result_bytes = tool.masked, self.max_result_bytes
        if self.grant or is_gate(self.approver) or prepares(tool):
            self.limit(self.timeout and max(self.timeout, PREPARE_SECONDS))
            arguments, verdict = await self.admit()
            if verdict:
                if verdict.status != "ok":
                    return verdict
                self.cleared = verdict.digest
            if tool.policy.auth:
                ctx.credential = await tool.policy.auth.resolve(ctx, tool.name)
                ctx.secrets = spellings((*tool.secrets, *ctx.credential.secrets()))
            if not await self.may_begin():
                return Outcome("cancelled", "Error: the call was cancelled. The tool did not run.")
            await tool.warm_up()
            if self.ended or self._expired:  # A user's function swallowed the cancellation.
                raise asyncio.CancelledError
        else:
            arguments = self._validate()
        self.limit(self.timeout)
        self.began = True
        return outcomes.returned(await tool.invoke(ctx, arguments), ctx)

    async def admit(self) -> tuple[dict[str, Any], Outcome | None]:
        """The validated arguments of an available tool, and the gate's verdict if there is a gate."""
        await require_available(self.tool, self.ctx)
        arguments = self._validate()
        if self.grant or is_gate(self.approver) or is_gate(self.tool.policy.approver):
            return arguments, await judge(self.tool, arguments, self.approver, self.grant, self.cleared)
        return arguments, None

    def _validate(self) -> dict[str, Any]:
        if self.grant:
            return granted_arguments(self.tool, self.arguments, self.grant)
        return self.tool.validate(self.arguments)

    def limit(self, seconds: float | None) -> None:
        """Time out the present stage after `seconds`."""
        self._timeouts.set(self._expire, seconds)

    def _expire(self) -> None:
        if self._expired:
            self._end(self._timed_out(still_running=True))
        else:
            self._expired = True
            self.task.cancel()
            self.limit(CLEAN_UP_SECONDS)

    def _end(self, outcome: Outcome) -> None:
        if not self.ended:
            self.ended = True
            self.limit(None)
            self.finish(outcome)

    def _timed_out(self, still_running: bool = False) -> Outcome:
        if not self.began:
            content = "Error: TimeoutError: its condition, approver or credential provider did not answer."
            return Outcome("timeout", f"{content} The tool did not run.")
        still_running = still_running or not self.tool.stoppable
        content = f"Error: TimeoutError: the call timed out after {self.timeout:g} s."
        if still_running:
            content += " It could not be stopped and may still finish."
        safe = self.tool.policy.idempotent or (self.tool.retry_timeouts and not still_running)
        return Outcome("timeout", content, ran=True, retry_in=self._retry_in() if safe else None)

    def _failed(self, error: BaseException) -> Outcome:
        ctx = self.ctx
        if isinstance(error, InvalidCall) and not self.began:
            return outcomes.invalid(mask_text(str(error), ctx.secrets).encode(errors="replace").decode())
        if isinstance(error, ProcessDied):
            return outcomes.after_crash(
                str(error),
                attempt=ctx.attempt,
                crashes=self.crashes,
                retries=self.retries,
                idempotent=self.tool.policy.idempotent,
            )
        if isinstance(error, ToolAuthRequired):
            return outcomes.auth_required(error, ctx, self.began)
        if log.isEnabledFor(logging.WARNING):
            trace = mask_urls(mask_text("".join(traceback.format_exception(error)), ctx.secrets))
            log.warning("%s failed on attempt %d\n%s", self.tool.name, ctx.attempt, trace.rstrip())
        return outcomes.failed(error, ctx, self._retry_in())

    def _retry_in(self) -> float | None:
        return outcomes.back_off(self.ctx.attempt) if self.ctx.attempt <= self.retries else None
