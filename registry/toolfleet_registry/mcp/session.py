"""One connection to an MCP server."""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, ToolListChangedNotification
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolfleet_registry.errors import ToolError
from toolfleet_registry.mcp.endpoint import OLDER_TRANSPORT, Endpoint
from toolfleet_registry.mcp.pages import ToolKeeper
from toolfleet_registry.mcp.transports import (
    http_statuses,
    open_streams,
    speaks_older_transport,
    unwrap_reply,
)

CLOSE_SECONDS = 5.0
PROBE_SECONDS = 2.0
_RESUBSCRIBE_SECONDS = 10.0
_BETWEEN_LISTINGS_SECONDS = 0.5
_REFUSED_POST = (400, 404, 405)
"""What a server on the older transport answers to a streamable-HTTP client."""


class Gone(ToolError):
    """The session had ended before the call, so the tool did not run."""


class Unauthorized(ToolError):
    """The server answered HTTP 401."""


class Session:
    """Connects when made. A task of its own holds the SDK's client, which must close where it opened."""

    def __init__(
        self,
        endpoint: Endpoint,
        headers: Mapping[str, str],
        *,
        tools_changed: Callable[["Session"], Awaitable[None]] | None = None,
        subscribes: bool = False,
    ) -> None:
        """`subscribes`: call `tools_changed` at the start too, and ask a stateless server for its news."""
        self._keeper = ToolKeeper()
        self._tools_changed, self._subscribes = tools_changed, subscribes
        self._tools_are_stale = asyncio.Event()
        self.users = 0
        self.retired = False
        """Takes no new calls, and closes after the last one."""
        self._endpoint = endpoint
        self._headers = headers
        self._settled = asyncio.Event()
        self._client: Client | None = None
        self._failure = ToolError(f"the connection to {endpoint} was closed before the call was sent")
        self._probe: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + endpoint.connect_timeout)
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())

    def close(self) -> None:
        """Begin to close. `task` ends when that is done."""
        self.retired = True
        self._closing.set()
        now = self.task.get_loop().time()  # anyio's clock needs a task, and a timer has none.
        self._scope.deadline = min(self._scope.deadline, now + (CLOSE_SECONDS if self._client else 0))

    def doubt_tools(self) -> None:
        """Act as if the server had announced a change."""
        self._tools_are_stale.set()

    async def list_tools(self) -> list[Any]:
        """The tools of every page, as they were sent. One listing at a time."""
        self._keeper.tools, cursors, cursor = [], set(), None
        try:
            # A slow start is reported as such; this bounds the pages after it.
            async with asyncio.timeout(2 * self._endpoint.connect_timeout + 10):
                while cursor := (await self._request("list_tools", cursor=cursor)).next_cursor:
                    if cursor in cursors:
                        raise ToolError(f"{self._endpoint} repeats a page of its tool list")
                    cursors.add(cursor)
        except TimeoutError:
            raise ToolError(f"{self._endpoint} did not finish listing its tools") from None
        return self._keeper.tools

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Send one call, once. Returns its reply as it was sent."""
        if self._client and self.users == 1 and (self._probe is None or self._probe.done()):
            self._probe = asyncio.create_task(self._check(self._client), context=contextvars.Context())
        if self._probe and not self._probe.done():
            await asyncio.wait([self._probe])
        return unwrap_reply(await self._request("call_tool", name, arguments))

    async def _check(self, client: Client) -> None:
        """Learn that a quiet session died before a call is sent on it; afterwards, nobody could tell."""
        try:
            with anyio.move_on_after(PROBE_SECONDS):
                if client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                    await client.session.send_ping()
                elif not self._endpoint.url:
                    await client.session.send_discover(client.protocol_version)
        except MCPError as error:
            refused = self._endpoint.url and error.code != METHOD_NOT_FOUND
            if refused or isinstance(error, ConnectionClosedError):
                self._retire()
        except Exception:
            self._retire()

    def _retire(self) -> None:
        self.retired = True
        if not self.users:
            self.close()

    async def _request(self, method: str, *args: Any, **kwargs: Any) -> Any:
        await self._settled.wait()
        if self._client is None:
            raise type(self._failure)(str(self._failure), self._failure.retry)
        if self.retired:
            raise Gone(f"the connection to {self._endpoint} closed before the call was sent")
        statuses: list[int] = []
        token = http_statuses.set(statuses)
        try:
            return await getattr(self._client, method)(*args, **kwargs)
        except SessionNotFoundError:
            self._retire()
            raise Gone(f"{self._endpoint} no longer knows the session") from None
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise self._explain("could not reach", error, statuses) from None
            raise ToolError(
                f"lost the connection to {self._endpoint}. The tool may have run, and its effect is unknown."
            ).with_unknown_effect() from None
        except MCPError as error:
            failure = self._explain("error from", error, statuses)
            was_refused = not failure.retry or statuses[-1:] in ([429], [503])
            raise (failure if was_refused else failure.with_unknown_effect()) from None
        finally:
            http_statuses.reset(token)

    async def _hold(self) -> None:
        statuses: list[int] = []
        http_statuses.set(statuses)
        try:
            with self._scope:
                # Checking a result against its output schema would turn a finished call into a retry.
                async with Client(
                    open_streams(self._endpoint, self._headers, self._ended),
                    cache=None,
                    validate_tool_results=False,
                    middleware=[self._keeper],
                    message_handler=self._hear,
                ) as client:
                    if not self._closing.is_set():
                        self._scope.deadline = math.inf
                        self._client = client
                        self._settled.set()
                        http_statuses.set([])
                        await self._follow_until_closed(client)
            if not self._closing.is_set():
                seconds = self._endpoint.connect_timeout
                self._failure = ToolError(f"{self._endpoint} did not answer within {seconds:g} s")
        except Exception as error:
            self._failure = self._explain("could not connect to", error, statuses)
            refused = statuses and statuses[-1] in _REFUSED_POST
            if refused and await speaks_older_transport(self._endpoint, self._headers):
                self._failure = ToolError(f"{self._endpoint} {OLDER_TRANSPORT}", retry=False)
        finally:
            self.retired = True
            self._settled.set()

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._tools_are_stale.set()

    async def _follow_until_closed(self, client: Client) -> None:
        async with anyio.create_task_group() as followers:
            if self._tools_changed:
                followers.start_soon(self._report_changes, self._tools_changed)
            if self._subscribes:
                followers.start_soon(self._subscribe, client)
            await self._closing.wait()
            followers.cancel_scope.cancel()

    async def _report_changes(self, tools_changed: Callable[["Session"], Awaitable[None]]) -> None:
        while True:
            await self._tools_are_stale.wait()
            self._tools_are_stale.clear()
            await tools_changed(self)
            await asyncio.sleep(_BETWEEN_LISTINGS_SECONDS)  # A server may announce one at each listing.

    async def _subscribe(self, client: Client) -> None:
        """A server with the handshake announces changes unasked. A stateless one does on a stream."""
        self._tools_are_stale.set()
        tools = client.server_capabilities.tools
        while client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
            with suppress(Exception):  # A lost stream must not end the session's calls.
                async with client.listen(tools_list_changed=True) as changes:
                    self._tools_are_stale.set()  # What happened before the stream began is not replayed.
                    async for _ in changes:
                        self._tools_are_stale.set()
            await asyncio.sleep(_RESUBSCRIBE_SECONDS)

    def _ended(self) -> None:
        if self._client and not self._closing.is_set():
            self.close()

    def _explain(self, what: str, error: BaseException, statuses: list[int]) -> ToolError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError) and error.__cause__:
            error = error.__cause__
        status = statuses[-1] if statuses else 0
        reason = str(error) or type(error).__name__
        message = f"{what} {self._endpoint}: {f'HTTP {status}: ' if status >= 400 else ''}{reason}"
        code, data = (error.code, error.data) if isinstance(error, MCPError) else (None, None)
        final = code in (INVALID_PARAMS, METHOD_NOT_FOUND) or (400 <= status < 500 and status != 429)
        return (Unauthorized if status == 401 else ToolError)(message, retry=not final, value=data)
