"""`execute_tool_calls`: a batch in one call, in this process or on a fleet."""

from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, aclosing
from typing import Any, Literal

from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.sync import Fleet
from toolfleet_registry.context import RunContext, apply_changes, current_call
from toolfleet_registry.execution.in_process import run_in_process
from toolfleet_registry.limits import check_count, check_seconds
from toolfleet_registry.providers.calls import read_calls
from toolfleet_registry.results import ToolCallFailed, ToolCallTimedOut, ToolResult
from toolfleet_registry.tools.approvers import Approver, check_approver
from toolfleet_registry.tools.registry import Registry

_ANSWERS = ("ok", "denied", "auth_required")


async def execute_tool_calls(
    tool_calls: Any,
    tools: Mapping[str, Any] | Iterable[Any] | AsyncFleet | Fleet,
    tool_error_mode: Literal["message", "raise"] = "message",
    timeout: float | None = None,
    tool_retries: int = 0,
    approver: Approver = None,
    state: dict[str, Any] | None = None,
    ctx: RunContext | None = None,
) -> list[str]:
    """Run the calls in parallel and return each result's `content`, in order.

    `"raise"` raises the first failure and cancels the rest; a denial or a request for consent is an
    answer, not a failure. The successful calls' changes are written to `state`.
    """
    if tool_error_mode not in ("message", "raise"):
        raise ValueError(f"tool_error_mode must be 'message' or 'raise', not {tool_error_mode!r}")
    check_seconds("timeout", timeout)
    check_count("tool_retries", tool_retries, 0)
    check_approver(approver)
    if state is None and ctx is not None:
        state = ctx.state
    base = ctx or current_call.get() or RunContext()
    strict = tool_error_mode == "raise"

    options: dict[str, Any] = {"timeout": timeout, "retries": tool_retries, "approver": approver}
    if isinstance(tools, Fleet | AsyncFleet):
        options |= {"identity": base.identity, "session_id": base.session_id, "state": state}
        return await _on_fleet(tools.aio if isinstance(tools, Fleet) else tools, tool_calls, strict, options)

    registry = tools if isinstance(tools, Registry) else Registry(tools)
    settled = {}
    async with AsyncExitStack() as stack:
        deps = ctx.deps if ctx else None
        if deps is None:
            deps = await stack.enter_async_context(registry.open_deps()) if registry.lifespan else base.deps
        running = run_in_process(
            read_calls(tool_calls), registry, base=base, state=state, deps=deps, **options
        )
        async for result, outcome in await stack.enter_async_context(aclosing(running)):
            if strict and result.status not in _ANSWERS:
                raise outcome.error if isinstance(outcome.error, Exception) else _failure(result)
            settled[result.index] = (result.content, outcome.changes)
    ordered = [settled[index] for index in sorted(settled)]
    if state is not None:
        apply_changes(state, *[changes for _, changes in ordered if changes])
    return [content for content, _ in ordered]


async def _on_fleet(fleet: AsyncFleet, calls: Any, strict: bool, options: dict[str, Any]) -> list[str]:
    if strict:
        batch = await fleet.submit(calls, **options)
        async with aclosing(batch.as_completed()) as arriving:
            async for result in arriving:
                if result.status not in _ANSWERS:
                    await batch.cancel()
                    raise _failure(result)
    results = await (batch.wait() if strict else fleet.run(calls, **options))
    if options["state"] is not None:
        apply_changes(options["state"], *results.changes)
    return [result.content for result in results]


def _failure(result: ToolResult) -> ToolCallFailed:
    return (ToolCallTimedOut if result.status == "timeout" else ToolCallFailed)(result)
