"""Runs a batch on this event loop, through the pipeline that workers use."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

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
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.digests import Uniqueness
from toolfleet_registry.tools.registry import Registry


class _AwaitedAttempt(Attempt):
    __slots__ = ("_future",)

    async def outcome(self) -> Outcome:
        self._future: asyncio.Future[Outcome] = self._timeouts.loop.create_future()
        self.start()
        try:
            return await self._future
        finally:
            if not self.ended:
                self.abort(Outcome("cancelled"))

    def finish(self, outcome: Outcome) -> None:
        if not self._future.done():
            self._future.set_result(outcome)


class _Settled(NamedTuple):
    outcome: Outcome
    history: History = History()
    duplicate_of: str | None = None


@dataclass
class _Values:
    """One set of values for a tool's `unique_by`, and the call of this batch that has used them."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    arguments: str | None = None
    first: _Settled | None = None


@dataclass
class _Batch:
    registry: Registry
    base: RunContext
    state: Mapping[str, Any] | None
    deps: Any
    timeout: float | None
    retries: int
    approver: Approver
    timeouts: Timeouts
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    values: dict[tuple[str, str], _Values] = field(default_factory=lambda: defaultdict(_Values))

    async def run(self, index: int, call: ToolCall) -> tuple[ToolResult, Outcome]:
        started = time.time()
        outcome, history, duplicate_of = await self._settle(index, call)
        if outcome.status == "paused":
            outcome = outcomes.denied("it needs a person's approval, which only a fleet can wait for.")
        assert outcome.status != "paused"
        content, value = read_rendered(outcome.content, outcome.value)
        times = (started, started, time.time())
        fields = (
            call.id,
            call.name,
            outcome.status,
            content,
            value,
            history.attempts,
            outcome.truncated,
            index,
        )
        return ToolResult(
            *fields, *times, media=outcome.media, kind=call.kind, duplicate_of=duplicate_of
        ), outcome

    async def _settle(self, index: int, call: ToolCall) -> _Settled:
        tool = self.registry.find(call.name)
        if call.problem or tool is None:
            return _Settled(outcomes.invalid(call.problem or unknown_tool(call.name, self.registry)))
        if (unique := _uniqueness(tool, call)) is None:
            return await self._make_attempts(tool, index, call)
        values = self.values[tool.name, unique.key]
        async with values.turn:
            if values.first:
                return (
                    values.first
                    if values.arguments == unique.arguments
                    else _Settled(outcomes.not_unique(tool.name))
                )
            settled = await self._make_attempts(tool, index, call)
            if settled.history.may_have_acted:
                copy = _Settled(replace(settled.outcome, changes=None), duplicate_of=f"{self.id}:{index}")
                values.arguments, values.first = unique.arguments, copy
            return settled

    async def _make_attempts(self, tool: BaseTool, index: int, call: ToolCall) -> _Settled:
        terms, history = Terms.of(tool.policy, self.timeout, self.retries, self.approver), History()
        shared = (self.base.identity, self.base.session_id, self.state, self.deps, self.id)
        while True:
            ctx = RunContext(*shared, call.id, index, history.attempts + 1)
            attempt = _AwaitedAttempt(tool, call.arguments, ctx, terms, history, None, self.timeouts)
            history = history.after(outcome := await attempt.outcome())
            if outcome.retry_in is None:
                return _Settled(outcome, history)
            await asyncio.sleep(outcome.retry_in)


def _uniqueness(tool: BaseTool, call: ToolCall) -> Uniqueness | None:
    if tool.policy.unique_by:
        with suppress(Exception):  # The attempt meets the same error, and reports it.
            return tool.uniqueness(tool.validate(call.arguments))
    return None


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
    timeouts = Timeouts(asyncio.get_running_loop())
    batch = _Batch(registry, base, state, deps, timeout, retries, approver, timeouts)
    tasks = [asyncio.ensure_future(batch.run(index, call)) for index, call in enumerate(calls)]
    try:
        for task in asyncio.as_completed(tasks):
            yield await task
    finally:
        timeouts.close()
        if unfinished := [task for task in tasks if task.cancel()]:
            await asyncio.wait(unfinished)
