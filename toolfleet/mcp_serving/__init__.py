"""The fleet's tools as an MCP server. Each `tools/call` is a batch of one."""

from toolfleet.mcp_serving.http import http_app
from toolfleet.mcp_serving.server import FleetServer

__all__ = ["FleetServer", "http_app"]
