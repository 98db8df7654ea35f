"""The fleet's tools for the OpenAI Agents SDK."""

from functools import partial
from typing import Any, Unpack

from agents import FunctionTool, Tool
from agents.tool_context import ToolContext

from toolfleet.frameworks.bridge import Bridge, CallOptions
from toolfleet_broker.client.background import wait_for
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.sync import Fleet


def fleet_tools(fleet: Fleet | AsyncFleet, **options: Unpack[CallOptions[ToolContext[Any]]]) -> list[Tool]:
    """A `FunctionTool` for each tool that the fleet serves now."""
    return wait_for(afleet_tools(fleet, **options))


async def afleet_tools(
    fleet: Fleet | AsyncFleet, **options: Unpack[CallOptions[ToolContext[Any]]]
) -> list[Tool]:
    """`fleet_tools`, awaited."""
    bridge = Bridge(fleet, options)

    async def invoke(name: str, ctx: ToolContext[Any], arguments: str) -> str:
        return (await bridge.call(ctx.tool_call_id, name, arguments, bridge.options(ctx))).content

    # Strict mode would make every optional parameter required.
    return [
        FunctionTool(
            s["name"], s["description"], s["parameters"], partial(invoke, s["name"]), strict_json_schema=False
        )
        for s in await bridge.schemas()
    ]
