"""An entry of a `tools/list` reply as a tool, and a `tools/call` reply as its result."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

from pydantic import BaseModel

from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolError, ToolfleetError
from toolfleet_registry.execution.rendering import ToolOutput, to_wire
from toolfleet_registry.execution.threads import call_either
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.policy import PolicyOptions

Caller = Callable[[str, dict[str, Any]], Any]


class MCPTool(BaseTool):
    """One tool of an MCP server, reached through `caller(name, arguments)`."""

    # A server is free to ignore a cancellation.
    stoppable = False

    def __init__(self, descriptor: Any, caller: Caller, **policy: Unpack[PolicyOptions]) -> None:
        descriptor = _plain(descriptor)
        if not isinstance(descriptor, Mapping) or "name" not in descriptor:
            raise ToolfleetError("each entry of a tools/list reply must be an object with a `name`")
        super().__init__(
            descriptor["name"], descriptor.get("description") or descriptor.get("title") or "", **policy
        )
        self.remote_name: str = descriptor["name"]
        self.descriptor = descriptor
        self._caller = caller

    def parameters(self) -> dict[str, Any]:
        return {"type": "object", "properties": {}, **(self.descriptor.get("inputSchema") or {})}

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        return read_reply(await call_either(self._caller, self.remote_name, arguments))


def mcp_toolset(descriptors: Any, caller: Caller, **policy: Unpack[PolicyOptions]) -> list[MCPTool]:
    """One tool for each entry of a `tools/list` reply, given as the reply or as its `tools`."""
    entries: Iterable[Any] = _plain(descriptors)
    if isinstance(entries, Mapping):
        if "tools" not in entries or entries.get("nextCursor"):
            raise ToolfleetError("give a whole tools/list reply, or the `tools` of all its pages as one list")
        entries = entries["tools"]
    return [MCPTool(entry, caller, **policy) for entry in entries]


def read_reply(reply: Any) -> Any:
    """Text for the model, with the reply as the value where it holds more than text."""
    reply = _plain(reply)
    if not isinstance(reply, Mapping) or not (
        isinstance(reply.get("content"), list) or "structuredContent" in reply or "isError" in reply
    ):
        return reply
    blocks = [_plain(block) for block in reply.get("content") or ()]
    structured = reply.get("structuredContent")
    lines = [_text_of(block) for block in blocks]
    kinds = {block.get("type") for block in blocks}
    if structured is not None and "text" not in kinds:
        lines.insert(0, to_wire(structured).decode())
    text = "\n".join(lines)
    only_text = structured is None and kinds <= {"text"}
    value = None if only_text else {"content": blocks, "structuredContent": structured}
    if reply.get("isError"):
        raise ToolError(text or "the MCP server gave no reason", value=value)
    return text if only_text else ToolOutput(text, value)


def _text_of(block: Mapping[str, Any]) -> str:
    source = block.get("resource", block)
    if "text" in source:
        return str(source["text"])
    # Base64 would only fill the model's context.
    return f"[{' '.join(filter(None, (block.get('type'), source.get('uri'), source.get('mimeType'))))}]"


def _plain(value: Any) -> Any:
    """An SDK object as it is on the wire."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value
