"""A worker fleet that executes the tool calls of LLM agents.

Each name loads on first use, so that a producer does not import what only workers need.
`__init__.pyi` repeats the list for type checkers, and a test holds the two together.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "toolfleet.execute": "execute_tool_calls",
    "toolfleet.fleet": "AsyncFleet Fleet",
    "toolfleet_broker.approval": "Approval",
    "toolfleet_broker.batch": "AsyncBatch",
    "toolfleet_broker.blocking": "Batch",
    "toolfleet_broker.errors": "ApprovalConflict ApprovalNotFound BatchNotFound BatchTooLarge FleetFull "
    "FleetUnavailable FormatTooNew InvalidEdit KeyConflict",
    "toolfleet_broker.stats": "FleetStatus",
    "toolfleet_broker.status": "BatchStatus",
    "toolfleet_registry.adapters": "adapt_tool from_crewai_tool from_langchain_tool",
    "toolfleet_registry.agent": "AgentTool",
    "toolfleet_registry.loading": "load_tools",
    "toolfleet_registry.mcp": "MCPTool mcp_server mcp_toolset",
    "toolfleet_registry.openapi": "OpenAPITool openapi_toolset",
    "toolfleet_worker.app": "celery_app",
    "toolfleet_registry.approval": "resolve_approval",
    "toolfleet_registry.context": "RunContext",
    "toolfleet_registry.credentials": "ToolAuth ToolCredential as_headers",
    "toolfleet_registry.errors": "ToolAuthRequired ToolCallFailed ToolError ToolfleetError",
    "toolfleet_registry.function": "FunctionTool tool",
    "toolfleet_registry.registry": "Registry coerce_tools",
    "toolfleet_registry.rendering": "ToolOutput",
    "toolfleet_registry.results": "Results ToolResult",
    "toolfleet_registry.step": "Step",
    "toolfleet_registry.tool": "Tool",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'toolfleet' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
