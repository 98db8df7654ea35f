"""Tools that are available only while a condition holds."""

import copy
import inspect
import logging
from collections.abc import Callable
from typing import Any

from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.execution.threads import call_either
from toolfleet_registry.tools.base import BaseTool, Condition, ProtocolTool, Tool

log = logging.getLogger("toolfleet.step")


class Step:
    """`tool`, offered and run only while `when` is true: a bool, or a function of the context."""

    def __init__(self, tool: "Tool | Callable[..., Any]", when: Condition = True) -> None:
        if not (isinstance(when, bool) or callable(when)):
            raise TypeError(f"when must be a bool or a function of the context, not {when!r}")
        self.tool = coerce_tool(tool)
        self.when = when
        self.name: str = self.tool.name
        self.description: str = self.tool.description

    def schema(self) -> dict[str, Any]:
        return self.tool.schema()

    async def execute(self, ctx: RunContext, /, **kwargs: Any) -> Any:
        tool = runnable(self)
        await require_available(tool, ctx)
        return await tool.execute(ctx, **kwargs)


def coerce_tool(item: Any) -> Tool:
    """A tool as it is, or a callable as a tool."""
    from toolfleet_registry.tools.function import FunctionTool
    from toolfleet_registry.tools.signature import lacks_receiver, source_of

    method: Any = item.__func__ if inspect.ismethod(item) else None
    if isinstance(method, FunctionTool):
        # `@classmethod` over `@tool`. As a plain callable it would lose its policy.
        item = method.__get__(item.__self__)
    if not isinstance(item, BaseTool | Step | Tool):
        if hasattr(item, "args_schema"):
            raise TypeError(f"{type(item).__name__} is another framework's tool; wrap it with adapt_tool()")
        if not callable(item):
            raise TypeError(f"expected a function, a Tool or a Step, not a {type(item).__name__}")
        if lacks_receiver(item):
            raise _unbound(source_of(item).__name__)
        return FunctionTool(item)
    if isinstance(item, FunctionTool) and item.unbound:
        raise _unbound(item.name)
    return item


def _unbound(name: str) -> TypeError:
    return TypeError(f"{name} is an unbound method; take it from an instance of its class")


def runnable(tool: Tool) -> BaseTool:
    """Any tool in the form that the pipeline runs."""
    if isinstance(tool, Step):
        inner = copy.copy(runnable(tool.tool))
        inner.conditions += (tool.when,)
        return inner
    return tool if isinstance(tool, BaseTool) else ProtocolTool(tool)


async def is_available(tool: BaseTool, ctx: RunContext) -> bool:
    """Whether every condition on the tool holds. One that raises does not."""
    for when in tool.conditions:
        try:
            if not (when if isinstance(when, bool) else await call_either(when, ctx)):
                return False
        except (Exception, SystemExit):
            log.exception("the condition on %r failed, so the tool is unavailable", tool.name)
            return False
    return True


async def require_available(tool: BaseTool, ctx: RunContext) -> None:
    if not await is_available(tool, ctx):
        raise InvalidCall(f"the tool {tool.name!r} is not available now")
