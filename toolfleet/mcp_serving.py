"""The fleet's tools as an MCP server. Each `tools/call` is a batch of one."""

import secrets
import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolfleet.frameworks.attended import run_attended
from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.options import BatchOptions, check_options
from toolfleet_broker.errors import FleetUnavailable
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.execution.rendering import to_wire
from toolfleet_registry.results import Results, ToolResult

_FIRST_PROGRESS, _SLOWEST_PROGRESS = 0.25, 5.0
_SESSION = "mcp-session-id"
_LONGEST_NOTICE = 1 << 16

_Context = ServerRequestContext[Any, Any]


class FleetServer:
    """The handlers. `identity` is for stdio; over HTTP each request brings its own."""

    def __init__(self, fleet: AsyncFleet, identity: str | None = None) -> None:
        check_options({"identity": identity})
        self._fleet, self._identity = fleet, identity
        self._running: dict[tuple[object, ...], anyio.CancelScope] = {}
        self.server: Server[Any] = Server(
            "toolfleet",
            version=version("toolfleet"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda _: None,  # Else the SDK lists every tool before each HTTP call.
        )

    def cancel(self, scope: Scope, request_id: types.RequestId | None) -> None:
        """Stop the call that this HTTP client made under `request_id`, if this process has it."""
        if (key := _request_key(scope, request_id)) in self._running:
            self._running[key].cancel()

    def _options(self, ctx: _Context) -> BatchOptions:
        if ctx.request is None:
            return {"identity": self._identity}
        scope = ctx.request.scope
        identity = scope.get("toolfleet.identity", ctx.request.headers.get("toolfleet-identity"))
        return {"identity": identity, "owner": scope.get("toolfleet.owner")}

    async def _list_tools(self, ctx: _Context, _: object) -> types.ListToolsResult:
        try:
            schemas = await self._fleet.tools("anthropic", identity=self._options(ctx)["identity"])
        except (ToolfleetError, ValueError) as error:
            raise MCPError(types.INTERNAL_ERROR, _explain(ctx, error)) from None
        return types.ListToolsResult(tools=[types.Tool(**schema) for schema in schemas])

    async def _call_tool(self, ctx: _Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = {"id": str(ctx.request_id), "name": params.name, "arguments": params.arguments}
        key = _request_key(ctx.request.scope, ctx.request_id) if ctx.request else ()
        with anyio.CancelScope() as stop:
            if key:
                self._running[key] = stop
            try:
                result = await run_attended(self._fleet, call, self._options(ctx), partial(_follow, ctx))
                return _reply(result, ctx.protocol_version)
            except (ToolfleetError, ValueError) as error:
                return _text_reply(f"Error: {_explain(ctx, error)}", is_error=True)
            finally:
                self._running.pop(key, None)
        return _text_reply("Error: the call was cancelled. The tool may have run.", is_error=True)


def http_app(fleet: AsyncFleet) -> tuple[ASGIApp, AbstractAsyncContextManager[None]]:
    """Stateless streamable HTTP, and the context that must be open while it serves.

    It checks no token. Whatever mounts it does, and sets `scope["toolfleet.owner"]`. It may also set
    `scope["toolfleet.identity"]`, which overrides the client's `Toolfleet-Identity` header.
    """
    served = FleetServer(fleet)
    manager = StreamableHTTPSessionManager(served.server, stateless=True)

    # Clients of the handshake versions cancel in a request of its own, which the SDK's stateless mode
    # drops. A session id, stored nowhere, tells one client's request 1 from another's.
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        headers, body = Headers(scope=scope), bytearray()

        async def read() -> Message:
            message = await receive()
            body.extend(message.get("body", b"")[: _LONGEST_NOTICE - len(body)])
            return message

        async def write(message: Message) -> None:
            if message["type"] == "http.response.start":
                if _SESSION not in headers and "mcp-protocol-version" not in headers:
                    MutableHeaders(scope=message)[_SESSION] = secrets.token_hex(16)
                if message["status"] == 202:
                    with suppress(ValidationError):
                        notice = types.CancelledNotification.model_validate_json(body)
                        served.cancel(scope, notice.params.request_id)
            await send(message)

        await manager.handle_request(scope, read, write)

    return app, manager.run()


def _request_key(scope: Scope, request_id: types.RequestId | None) -> tuple[object, ...]:
    session = Headers(scope=scope).get(_SESSION)
    return (scope.get("toolfleet.owner"), session, request_id) if session else ()


def _explain(ctx: _Context, error: Exception) -> str:
    # Where Redis is, is no business of a remote client or its model.
    remote = ctx.request is not None and isinstance(error, FleetUnavailable)
    return "the fleet can't be reached" if remote else str(error)


async def _follow(ctx: _Context, batch: AsyncBatch) -> Results:
    """Wait, and say why now and then: progress keeps a client from timing the request out."""
    started, pause = time.monotonic(), _FIRST_PROGRESS
    if (ctx.meta or {}).get("progress_token") is None:
        return await batch.wait()
    while True:
        with suppress(TimeoutError, FleetUnavailable):
            return await batch.wait(pause)
        with suppress(FleetUnavailable):
            status = await batch.status()
            approval = status.calls[0].approval_id
            if not status.done:
                message = f"awaiting approval {approval}" if approval else status.reason
                await ctx.session.report_progress(time.monotonic() - started, message=message)
        pause = min(2 * pause, _SLOWEST_PROGRESS)


def _reply(result: ToolResult, protocol_version: str) -> types.CallToolResult:
    reply, value = _text_reply(result.content, is_error=not result.ok), result.value
    if not isinstance(value, Mapping):
        return reply
    if to_wire(value) == result.content.encode():  # Not a `ToolOutput`, whose value the model must not see.
        reply.structured_content = value
    elif value.keys() == {"content", "structuredContent"}:  # What an MCP-backed tool kept of its reply.
        with suppress(ValidationError):
            theirs = types.CallToolResult.model_validate(value)
            if isinstance(theirs.structured_content, dict) or protocol_version in MODERN_PROTOCOL_VERSIONS:
                reply.structured_content = theirs.structured_content
            others = [block for block in theirs.content if block.type != "text"]
            as_sent = result.ok and (len(others) < len(theirs.content) or theirs.structured_content is None)
            reply.content = theirs.content if as_sent else [*reply.content, *others]
    return reply


def _text_reply(text: str, *, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)
