"""The fleet's tools for LangChain and LangGraph."""

from typing import Any, Unpack

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import Field

from toolfleet.frameworks.bridge import Bridge, CallOptions
from toolfleet.frameworks.replays import Repeats, replay_key
from toolfleet_broker.client.background import wait_for
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.sync import Fleet

_repeats = Repeats()


def fleet_tools(fleet: Fleet | AsyncFleet, **options: Unpack[CallOptions[RunnableConfig]]) -> list[BaseTool]:
    """A LangChain tool, sync and async, for each tool that the fleet serves now."""
    return wait_for(afleet_tools(fleet, **options))


async def afleet_tools(
    fleet: Fleet | AsyncFleet, **options: Unpack[CallOptions[RunnableConfig]]
) -> list[BaseTool]:
    """`fleet_tools`, awaited."""
    bridge = Bridge(fleet, options)
    return [
        FleetTool(name=s["name"], description=s["description"], args_schema=s["parameters"], bridge=bridge)
        for s in await bridge.schemas()
    ]


class FleetTool(BaseTool):
    bridge: Any = Field(exclude=True, repr=False)

    def _to_args_and_kwargs(
        self, tool_input: Any, tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # As keywords, an argument named `config` or `self` would clash with LangChain's own.
        return (tool_input, tool_call_id), {}

    def _run(self, arguments: Any, call_id: str | None, config: RunnableConfig) -> ToolMessage | str:
        return wait_for(self._arun(arguments, call_id, config))

    async def _arun(self, arguments: Any, call_id: str | None, config: RunnableConfig) -> ToolMessage | str:
        options = self.bridge.options(config)
        options["key"] = _key(config, call_id, self.name, arguments, options.get("identity"))
        result = await self.bridge.call(call_id, self.name, arguments, options)
        if call_id is None:
            return str(result.content)
        status = "success" if result.ok else "error"
        return ToolMessage(
            result.content, tool_call_id=call_id, name=self.name, status=status, artifact=result.to_dict()
        )


def _key(config: RunnableConfig, *call: object) -> str | None:
    """LangGraph runs a node again from its start after a retry, an interrupt or a crash, as the same task."""
    if "langgraph_node" not in config.get("metadata", {}):
        return None
    from langgraph.runtime import get_runtime

    runtime = get_runtime()
    task = runtime.execution_info if runtime else None
    if task is None or task.node_first_attempt_time is None:
        return None
    key = replay_key(task.thread_id, task.checkpoint_id, task.task_id, *call)
    return _repeats.number(key, task.node_first_attempt_time, task.node_attempt)
