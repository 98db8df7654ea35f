"""Tools that an MCP server runs. The SDK is imported only for a live server."""

from toolfleet_registry.mcp.server import mcp_server
from toolfleet_registry.mcp.tool import MCPTool, mcp_toolset

__all__ = ["MCPTool", "mcp_server", "mcp_toolset"]
