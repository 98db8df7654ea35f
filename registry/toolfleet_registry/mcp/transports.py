"""Opens the streams to an MCP server: a child process's pipes, or streamable HTTP."""

import contextvars
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, JSONRPCResponse

from toolfleet_registry.mcp.endpoint import MAX_MESSAGE_BYTES, Endpoint
from toolfleet_registry.mcp.stdio import start_server

_FIRST_EVENT_SECONDS = 5.0
_FIRST_EVENT_BYTES = 4096
_REPLY_KEYS = frozenset({"content", "structuredContent", "isError"})

http_statuses: contextvars.ContextVar[list[int]] = contextvars.ContextVar("toolfleet_mcp_statuses")
"""Gathers the statuses of POSTs. The SDK reports every failure alike, but posts in its caller's context."""


@asynccontextmanager
async def open_streams(
    endpoint: Endpoint, headers: Mapping[str, str], ended: Callable[[], None]
) -> AsyncIterator[Any]:
    """A transport for the SDK's client. `ended` is called when nothing more can be read."""
    async with AsyncExitStack() as stack:
        transport: AbstractAsyncContextManager[Any]
        if endpoint.url:
            transport = streamable_http_client(
                endpoint.url,
                http_client=await stack.enter_async_context(_http_client(endpoint, headers)),
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            )
        else:
            transport = start_server(endpoint)
        read, write = await stack.enter_async_context(transport)
        yield _Watched(read, ended), write


async def speaks_older_transport(endpoint: Endpoint, headers: Mapping[str, str]) -> bool:
    """The specification's test for HTTP with SSE: a GET opens a stream that starts with `endpoint`."""
    start = b""
    with suppress(httpx2.HTTPError), anyio.move_on_after(_FIRST_EVENT_SECONDS):
        async with (
            _http_client(endpoint, headers) as http,
            http.stream("GET", endpoint.url or "", headers={"Accept": "text/event-stream"}) as response,
        ):
            async for chunk in response.aiter_bytes():
                start += chunk.replace(b" ", b"")
                if b"event:endpoint" in start or len(start) > _FIRST_EVENT_BYTES:
                    break
    return b"event:endpoint" in start


def _http_client(endpoint: Endpoint, headers: Mapping[str, str]) -> httpx2.AsyncClient:
    http = httpx2.AsyncClient(
        headers=endpoint.headers,
        # A call's own timeout and the worker's concurrency are the limits.
        timeout=httpx2.Timeout(None, connect=endpoint.connect_timeout),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        event_hooks={"response": [_note_status]},
    )
    http.headers.update(headers)
    return http


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        http_statuses.get([]).append(response.status_code)


def _wrap_reply(response: JSONRPCResponse) -> None:
    """Carry a call's reply past the SDK, as the structured content of an empty one.

    The SDK refuses a reply that lacks `content` or has a block of a newer kind, though the tool has run.
    Its middleware could do this too, but would add half to the cost of every call.
    """
    result = response.result
    if not _REPLY_KEYS.isdisjoint(result) and result.get("resultType", "complete") == "complete":
        response.result = {"resultType": "complete", "content": [], "structuredContent": result}


def unwrap_reply(wrapped: CallToolResult) -> dict[str, Any]:
    """A call's reply as the server sent it."""
    return {"content": [], **wrapped.structured_content}


class _Watched:
    """A read stream that reports its end, which the SDK's client keeps to itself, and wraps replies."""

    def __init__(self, stream: Any, ended: Callable[[], None]) -> None:
        self._stream = stream
        self._ended = ended

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._stream)
        if isinstance(message := getattr(item, "message", None), JSONRPCResponse):
            _wrap_reply(message)
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._ended()
        await self._stream.aclose()
