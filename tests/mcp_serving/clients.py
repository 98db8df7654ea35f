"""The official Python client, connected to the fleet's MCP server."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager

import httpx2
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.processes import TOOLFLEET
from toolfleet.mcp_serving import http_app

MODES = ("legacy", "auto")
REFUND = {"order_id": "A-1", "amount": 250}


def over_stdio(site, mode, *flags, settings=None, **options):
    env = site.env(**settings or {})
    arguments = [*TOOLFLEET[1:], "mcp", *flags]
    return Client(
        StdioServerParameters(command=sys.executable, args=arguments, env=env, cwd=site.folder),
        mode=mode,
        **options,
    )


@asynccontextmanager
async def listening(fleet, **marks):
    """`http_app` on a loopback port, behind a stand-in for the gateway's token check."""
    app, lifespan = http_app(fleet)

    async def checked(scope, receive, send):
        await app(scope | {f"toolfleet.{name}": v for name, v in marks.items()}, receive, send)

    server = uvicorn.Server(uvicorn.Config(checked, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as port:
        async with lifespan:
            serving = asyncio.create_task(server.serve([port]))
            try:
                yield f"http://127.0.0.1:{port.getsockname()[1]}/mcp"
            finally:
                server.should_exit = True
                await serving


@asynccontextmanager
async def over_http(url, mode, identity="desk-1", **options):
    async with (
        httpx2.AsyncClient(headers={"Toolfleet-Identity": identity}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, **options) as client,
    ):
        yield client
