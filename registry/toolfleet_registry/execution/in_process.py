"""Runs a batch on this event loop, through the pipeline that workers use."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Mapping
from functools import cached_property
from typing import Any

from toolfleet_registry.context import RunContext
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.attempt import Attempt
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.rendering import read_rendered
from toolfleet_registry.execution.terms import History, Terms
from toolfleet_registry.execution.timeouts import Timeouts
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_registry.providers.schemas import unknown_tool
from toolfleet_registry.results import ToolResult
from toolfleet_registry.tools.approvers import Approver
from toolfleet_registry.tools.registry import Registry


class _AwaitedAttempt(Attempt):
    @cached_property
    def _future(self) -> asyncio.Future[Outcome]:
        return asyncio.get_running_loop().create_future()

    async def outcome(self) -> Outcome:
        self.start()
        try:
            return await self._future
        finally:
            self.abort(Outcome("cancelled"))

    def finish(self, outcome: Outcome) -> None:
        if not self._future.done():
            self._future.set_result(outcome)


async def run_in_process(
    calls: list[ToolCall],
    registry: Registry,
    *,
    base: RunContext,
    state: Mapping[str, Any] | None,
    deps: Any,
    timeout: float | None,
    retries: int,
    approver: Approver,
) -> AsyncGenerator[tuple[ToolResult, Outcome], None]:
    """Yield each call's result as it comes. Closing the generator cancels the rest."""
    batch_id, timeouts = secrets.token_hex(16), Timeouts(asyncio.get_running_loop())

    async def settle(index: int, call: ToolCall) -> tuple[Outcome, int]:
        tool = registry.find(call.name)
        if call.problem or tool is None:
            return outcomes.invalid(call.problem or unknown_tool(call.name, registry)), 0
        terms, history = Terms.of(tool.policy, timeout, retries, approver), History()
        while True:
            ctx = RunContext(
                base.identity, base.session_id, state, deps, batch_id, call.id, index, history.attempts + 1
            )
            outcome = await _AwaitedAttempt(
                tool, call.arguments, ctx, terms, history, None, timeouts
            ).outcome()
            history = history.after(outcome)
            if outcome.retry_in is None:
                return outcome, history.attempts
            await asyncio.sleep(outcome.retry_in)

    async def run(index: int, call: ToolCall) -> tuple[ToolResult, Outcome]:
        started = time.time()
        outcome, attempts = await settle(index, call)
        if outcome.status == "paused":
            outcome = outcomes.denied("it needs a person's approval, which only a fleet can wait for.")
        assert outcome.status != "paused"
        content, value = read_rendered(outcome.content, outcome.value)
        times = (started, started, time.time())
        fields = (call.id, call.name, outcome.status, content, value, attempts, outcome.truncated, index)
        return ToolResult(*fields, *times, media=outcome.media, kind=call.kind), outcome

    tasks = [asyncio.ensure_future(run(index, call)) for index, call in enumerate(calls)]
    try:
        for task in asyncio.as_completed(tasks):
            yield await task
    finally:
        timeouts.close()
        if unfinished := [task for task in tasks if task.cancel()]:
            await asyncio.wait(unfinished)
