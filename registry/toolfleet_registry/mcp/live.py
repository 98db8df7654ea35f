"""The tools of a running MCP server."""

import asyncio
from typing import Any, Self, Unpack

from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolAuthRequired
from toolfleet_registry.mcp.endpoint import Endpoint
from toolfleet_registry.mcp.listing import ChangeLog
from toolfleet_registry.mcp.pool import Pool
from toolfleet_registry.mcp.replies import read_reply
from toolfleet_registry.mcp.session import Unauthorized
from toolfleet_registry.mcp.tool import MCPTool
from toolfleet_registry.tools.credentials import as_headers
from toolfleet_registry.tools.policy import PolicyOptions


class Server:
    """What a server's tools share: a pool of sessions for each event loop that calls them."""

    def __init__(self, endpoint: Endpoint, listed: list[Any]) -> None:
        self.endpoint = endpoint
        self._changes = ChangeLog(endpoint, listed)
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}

    async def call(self, name: str, arguments: dict[str, Any], ctx: RunContext | None = None) -> Any:
        headers = as_headers(ctx.credential) if ctx and ctx.credential else {}
        key = (ctx.identity, *headers.items()) if ctx and (headers or self.endpoint.isolate) else None
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for other in list(self._pools):
                if other.is_closed():
                    self._pools.pop(other, None)
            self._pools[loop] = Pool(self.endpoint, self._changes)
        return await self._pools[loop].call(key, headers, name, arguments)

    async def aclose(self) -> None:
        if pool := self._pools.get(asyncio.get_running_loop()):
            await pool.aclose()


class LiveTool(MCPTool):
    """A tool that reaches its server with the call's own credential."""

    def __init__(
        self, descriptor: Any, server: Server, secrets: tuple[str, ...], **policy: Unpack[PolicyOptions]
    ) -> None:
        self._server = server
        self.secrets = secrets
        super().__init__(descriptor, server.call, **policy)

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        try:
            reply = await self._server.call(self.remote_name, arguments, ctx)
            return read_reply(reply, ctx.secrets, ctx.max_result_bytes)
        except Unauthorized:
            if auth := self.policy.auth:
                raise ToolAuthRequired(self.name, auth.consent_url, auth.scopes) from None
            raise

    async def aclose(self) -> None:
        await self._server.aclose()

    def replace(self, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Self:
        if policy.get("auth") and not self._server.endpoint.url:
            raise ValueError("auth is for an MCP server at a url; give a command its secrets in env")
        return super().replace(name=name, **policy)
