"""The tools of the benchmark's toolfleet workers. Each registry is built when a worker asks for it."""

import asyncio
import sys

from benchmarks.systems import API
from benchmarks.work import TOOLS, compute, echo, echo_sync, lookup, nap
from toolfleet import Pause, Registry, ToolAuth, ToolCredential, ToolError, mcp_server, openapi_toolset, tool


async def linger(value: str) -> str:
    await asyncio.sleep(3)
    return value


async def refuse(value: str) -> str:
    raise ToolError("refused", retry=False)


async def with_credential(value: str, auth_headers: dict) -> str:
    return value if auth_headers else ""


def token_for(ctx):
    return ToolCredential("oauth2", token="a-token-for-the-benchmark")


def approve_all(name, arguments):
    return "approve"


def _registry():
    value = {"name": "value", "in": "path", "required": True, "schema": {"type": "string"}}
    paths = {"/echo/{value}": {"get": {"operationId": "fetch", "parameters": [value]}}}
    return [
        *(echo, echo_sync, nap, lookup, compute, linger, refuse),
        tool(echo, name="gated", approver="pause"),
        tool(echo, name="voted", approver=Pause(approvals=2)),
        tool(echo, name="approved", approver=approve_all),
        tool(with_credential, auth=ToolAuth("oauth2", credential_provider=token_for)),
        # The limits are counted but never reached, so that the trial shows what counting costs.
        tool(echo, name="with_concurrency", concurrency=1000),
        tool(echo, name="with_rate_limit", rate_limit="1000000/s"),
        tool(echo, name="unique", unique_by=["value"]),
        tool(echo_sync, name="echo_child", process=True),
        *openapi_toolset({"openapi": "3.1.0", "paths": paths}, base_url=API),
    ]


def _many_tools():
    return [echo, *(tool(echo, name=f"echo_{number}") for number in range(TOOLS))]


def _mcp_tools():
    return [echo, *mcp_server([sys.executable, "-m", "benchmarks.upstream", "mcp"])]


def __getattr__(name):
    builders = {"registry": _registry, "many_tools": _many_tools, "mcp_tools": _mcp_tools}
    if name not in builders:
        raise AttributeError(name)
    return Registry(builders[name]())
