"""A tool's advertised schema as an entry of `tools/list`."""

from typing import Any

from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from toolfleet_registry.providers.schemas import provider_name

_EMPTY_PAGE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def listed_tool(schema: dict[str, Any], protocol_version: str) -> dict[str, Any]:
    """With what the tool's own MCP server said of it, as far as this version of the protocol allows."""
    function = schema["function"]
    tool = {
        # A client hands the name to its model's provider.
        "name": provider_name(function["name"]),
        "description": function["description"],
        "inputSchema": function["parameters"] | {"type": "object"},
    }
    for key, value in schema.get("metadata", {}).get("mcp", {}).items():
        if _is_valid({"name": "tool", "inputSchema": {"type": "object"}, key: value}, protocol_version):
            tool[key] = value
    return tool


def _is_valid(tool: dict[str, Any], protocol_version: str) -> bool:
    """One value of the wrong shape would make a client refuse the whole list."""
    try:
        validate_server_result("tools/list", protocol_version, _EMPTY_PAGE | {"tools": [tool]})
    except ValidationError:
        return False
    return True
