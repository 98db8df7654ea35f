"""Stateless streamable HTTP, with what clients of the handshake versions need beside it."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, suppress

import mcp_types as types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolfleet.mcp_serving.server import SESSION_HEADER, FleetServer
from toolfleet_broker.client.fleet import AsyncFleet

_VERSION_HEADER = "mcp-protocol-version"
_LONGEST_NOTICE = 1 << 16
_KEEP_ALIVE_SECONDS = 15
_TOOLS_CHANGED = b'event: message\ndata: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'


def http_app(fleet: AsyncFleet) -> tuple[ASGIApp, AbstractAsyncContextManager[None]]:
    """The application, and the context that must be open while it serves.

    It checks no token. Whatever mounts it does, and sets `scope["toolfleet.owner"]`. It may also set
    `scope["toolfleet.identity"]`, which overrides the client's `Toolfleet-Identity` header.
    """
    app = _App(FleetServer(fleet))
    return app, app.sessions.run()


class _App:
    def __init__(self, served: FleetServer) -> None:
        self._served = served
        self.sessions = StreamableHTTPSessionManager(served.server, stateless=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if headers.get(_VERSION_HEADER) in MODERN_PROTOCOL_VERSIONS:
            await self.sessions.handle_request(scope, receive, send)
        elif (
            scope["method"] == "GET"
            and "text/event-stream" in headers.get("accept", "")
            and SESSION_HEADER in headers
        ):
            await self._stream_changes(scope, receive, send)
        else:
            await self._handle_cancellable(headers, scope, receive, send)

    async def _stream_changes(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The standing stream on which these clients hear notices. The SDK's stateless mode refuses it."""

        async def events(changed: asyncio.Event) -> AsyncIterator[bytes]:
            # Nothing says what this client saw before, here or on another replica, so it should list again.
            yield _TOOLS_CHANGED
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _KEEP_ALIVE_SECONDS)
                event = _TOOLS_CHANGED if changed.is_set() else b":\n\n"
                changed.clear()
                yield event

        async with self._served.changes.signal() as changed:
            unbuffered = {"cache-control": "no-store", "x-accel-buffering": "no"}
            response = StreamingResponse(events(changed), headers=unbuffered, media_type="text/event-stream")
            await response(scope, receive, send)

    async def _handle_cancellable(self, headers: Headers, scope: Scope, receive: Receive, send: Send) -> None:
        """These clients cancel in a request of its own, which the SDK's stateless mode drops.

        A session id, stored nowhere, tells one client's request 1 from another's.
        """
        body = bytearray()

        async def read() -> Message:
            message = await receive()
            body.extend(message.get("body", b"")[: _LONGEST_NOTICE - len(body)])
            return message

        async def write(message: Message) -> None:
            if message["type"] == "http.response.start":
                if SESSION_HEADER not in headers and _VERSION_HEADER not in headers:
                    MutableHeaders(scope=message)[SESSION_HEADER] = secrets.token_hex(16)
                if message["status"] == 202:
                    with suppress(ValidationError):
                        notice = types.CancelledNotification.model_validate_json(body)
                        self._served.cancel(scope, notice.params.request_id)
            await send(message)

        await self.sessions.handle_request(scope, read, write)
