"""The tools of the benchmark's toolfleet worker."""

import asyncio
import sys

from benchmarks.systems import API, NAP
from toolfleet import Registry, mcp_server, openapi_toolset, tool


async def echo(value: str) -> str:
    return value


def echo_sync(value: str) -> str:
    return value


async def nap(value: str) -> str:
    await asyncio.sleep(NAP)
    return value


async def linger(value: str) -> str:
    await asyncio.sleep(3)
    return value


def __getattr__(name):
    """`registry` is built on demand, so that importing `echo` starts no MCP server."""
    if name != "registry":
        raise AttributeError(name)
    value = {"name": "value", "in": "path", "required": True, "schema": {"type": "string"}}
    paths = {"/echo/{value}": {"get": {"operationId": "fetch", "parameters": [value]}}}
    return Registry(
        [
            *(echo, echo_sync, nap, linger),
            tool(echo, name="gated", approver="pause"),
            tool(echo_sync, name="echo_child", process=True),
            *openapi_toolset({"openapi": "3.1.0", "paths": paths}, base_url=API),
            *mcp_server([sys.executable, "-m", "benchmarks.upstream", "mcp"]),
        ]
    )
