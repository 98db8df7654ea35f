"""The fleet's tools for the OpenAI Agents SDK."""

import json
import os
import re
from contextlib import suppress
from typing import Any, Unpack, cast

from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    RunContextWrapper,
    RunState,
    Tool,
    ToolApprovalItem,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from toolfleet.frameworks.bridge import Bridge, CallOptions
from toolfleet.frameworks.calling import Ended, Suspension, withdraw_refused
from toolfleet.frameworks.replays import read_catalog, replay_key
from toolfleet_broker.client.background import wait_for
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.client.sync import Fleet
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.providers import responses
from toolfleet_registry.results import ToolResult
from toolfleet_registry.tools.approvers import is_gate

Output = str | list[ToolOutputText | ToolOutputImage | ToolOutputFileContent]

_RANDOM_ID = re.compile(r"[A-Za-z0-9]{20}|[0-9a-f]{8}-[0-9a-f-]{27}")
_RUN_MARK = "toolfleet.run"
_OUTPUT_TYPES = {
    "input_text": ToolOutputText,
    "input_image": ToolOutputImage,
    "input_file": ToolOutputFileContent,
}


def fleet_tools(fleet: Fleet | AsyncFleet, **options: Unpack[CallOptions[ToolContext[Any]]]) -> list[Tool]:
    """A `FunctionTool` for each tool that the fleet serves now."""
    return wait_for(afleet_tools(fleet, **options))


async def afleet_tools(
    fleet: Fleet | AsyncFleet, **options: Unpack[CallOptions[ToolContext[Any]]]
) -> list[Tool]:
    """`fleet_tools`, awaited."""
    bridge = Bridge(fleet, options)
    schemas, catalog = await bridge.schemas(), await read_catalog(bridge.fleet)
    all_gated = is_gate(options.get("approver"))
    return [_FleetTool(bridge, each, all_gated or catalog[each["name"]].gated).tool for each in schemas]


async def refresh_interruptions(state: RunState[Any, Any]) -> list[Suspension]:
    """Let the next run collect the fleet's calls that have ended, and return those that wait for a person.

    The SDK never asks a tool about an interruption again, so call this before each resume.
    """
    waiting = []
    for item in state.get_interruptions():
        call, context = item.raw_item, state._context
        if not (isinstance(call, ResponseFunctionToolCall) and context):
            continue
        tools = [
            tool for tool in item.agent.tools if isinstance(tool, FunctionTool) and tool.name == call.name
        ]
        if tools and isinstance(ours := tools[0].on_invoke_tool, _FleetTool) and ours.suspends:
            suspension = await ours.start(context, call.call_id, call.arguments)
            is_rejected = context.get_approval_status(call.name, call.call_id, existing_pending=item) is False
            if suspension and not is_rejected:
                waiting.append(suspension)
            elif not (suspension and await withdraw_refused(ours.fleet, suspension["batch_id"])):
                state.approve(item)  # This tells only the SDK. The fleet has the decision already.
    return waiting


class _FleetTool:
    """The SDK can interrupt only before it invokes a tool. So a call that may pause is started earlier."""

    def __init__(self, bridge: Bridge[ToolContext[Any]], schema: dict[str, Any], gated: bool) -> None:
        self._bridge, self._name, self._gated = bridge, schema["name"], gated
        self.fleet, self.suspends = bridge.fleet, gated and bridge.suspends
        self.tool = FunctionTool(
            self._name,
            schema["description"],
            schema["parameters"],
            self,
            strict_json_schema=False,  # Strict mode would make every optional parameter required.
            is_enabled=_mark_run if gated else True,
            needs_approval=self._pauses if self.suspends else False,
        )

    async def __call__(self, ctx: ToolContext[Any], arguments: str) -> Output:
        call, options = self._prepare(ctx, arguments)
        if self._bridge.suspends:
            # It is too late to interrupt, so this waits if the application let a paused call through.
            return _output((await self.fleet.run([call], **options))[0])
        answer = await self._bridge.call(call, options)
        assert isinstance(answer, Ended)
        return _output(answer.result)

    async def _pauses(self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        return await self.start(context, call_id, json.dumps(arguments)) is not None

    async def start(self, context: RunContextWrapper[Any], call_id: str, arguments: str) -> Suspension | None:
        """Make the call, or find it by its key. None means that it has ended."""
        if self.tool.tool_input_guardrails:
            raise ToolfleetError(
                f"with on_pause='suspend', {self._name!r} would run before its input guardrails. "
                "Move their checks to an approver"
            )
        ctx = ToolContext.from_agent_context(context, call_id, tool_name=self._name, tool_arguments=arguments)
        answer = await self._bridge.call(*self._prepare(ctx, arguments))
        return None if isinstance(answer, Ended) else answer

    def _prepare(self, ctx: ToolContext[Any], arguments: str) -> tuple[dict[str, Any], BatchOptions]:
        call_id, options = ctx.tool_call_id, self._bridge.options(ctx)
        # Some models count ids from 0 in each run. Such an id tells a replay only along with its run's.
        is_random = _RANDOM_ID.search(call_id)
        if is_random or self._gated:
            scope = (options.get("identity"), options.get("session_id"), None if is_random else _run_id(ctx))
            options["key"] = replay_key(*scope, call_id, self._name, _canonical(arguments))
        return {"id": call_id, "name": self._name, "arguments": arguments}, options


def _mark_run(context: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
    """Give the run an id, which the SDK does not. It calls this before each turn, as `is_enabled`.

    All that a tool can put in a stored `RunState` is a decision, so the id is the message with which a tool
    that does not exist is rejected. No model is shown it.
    """
    if _run_id(context) is None:
        item = ToolApprovalItem(cast(Agent[Any], agent), {"name": _RUN_MARK})
        context.reject_tool(item, always_reject=True, rejection_message=os.urandom(16).hex())
    return True


def _run_id(context: RunContextWrapper[Any]) -> str | None:
    return context.get_rejection_message(_RUN_MARK, _RUN_MARK)


def _canonical(arguments: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(arguments), sort_keys=True)
    return arguments


def _output(result: ToolResult) -> Output:
    parts = responses.reply([result])[0]["output"]
    if isinstance(parts, str):
        return parts
    return [_OUTPUT_TYPES[part.pop("type")](**part) for part in parts]
