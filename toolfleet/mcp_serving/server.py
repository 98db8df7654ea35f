"""The server's handlers, for both transports."""

from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server
from mcp.server.subscriptions import ListenHandler
from starlette.datastructures import Headers
from starlette.types import Scope

from toolfleet.mcp_serving.callers import Caller, Context
from toolfleet.mcp_serving.calls import CallRequest, Reply
from toolfleet.mcp_serving.changes import ToolChanges
from toolfleet.mcp_serving.listing import listed_tool
from toolfleet.mcp_serving.replies import error_reply
from toolfleet.mcp_serving.tasks import Tasks
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.options import check_options
from toolfleet_registry.errors import ToolfleetError

SESSION_HEADER = "mcp-session-id"


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        """For the handshake versions, which have no Tasks extension. Stateless HTTP gives no other way in."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True), extensions={})


class FleetServer:
    """`identity` is for stdio; over HTTP each request brings its own."""

    def __init__(self, fleet: AsyncFleet, identity: str | None = None) -> None:
        check_options({"identity": identity})
        self._fleet, self._identity = fleet, identity
        self._running: dict[tuple[object, ...], anyio.CancelScope] = {}
        self.changes = ToolChanges(fleet)
        self._subscriptions = ListenHandler(self.changes.bus)
        self.server = _Server(
            "toolfleet",
            version=version("toolfleet"),
            on_subscriptions_listen=self._listen,
            get_tool_input_schema=lambda _: None,  # Else the SDK lists every tool before each HTTP call.
        )
        self.server.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        self.server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        Tasks(fleet, self._caller_of).add_to(self.server)

    async def run(self, reading: Any, writing: Any) -> None:
        """Serve one client over a pair of streams, until it leaves."""

        async def tell_of_changes(ctx: Context, _: object) -> None:
            while await changed.wait():
                changed.clear()
                await ctx.session.send_tool_list_changed()

        # Only clients of the handshake versions send this. The others subscribe.
        self.server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, tell_of_changes
        )
        async with self.changes.signal() as changed:
            await self.server.run(reading, writing, self.server.create_initialization_options())

    def cancel(self, scope: Scope, request_id: types.RequestId | None) -> None:
        """Stop the call that this HTTP client made under `request_id`, if this process has it."""
        if (key := _request_key(scope, request_id)) in self._running:
            self._running[key].cancel()

    def _caller_of(self, ctx: Context) -> Caller:
        return Caller.of(ctx, self._identity)

    async def _list_tools(self, ctx: Context, _: object) -> types.ListToolsResult:
        caller = self._caller_of(ctx)
        with caller.protocol_errors():
            schemas = await self._fleet.schemas(identity=caller.identity)
        return types.ListToolsResult(
            tools=[types.Tool(**listed_tool(each, ctx.protocol_version)) for each in schemas]
        )

    async def _listen(
        self, ctx: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        async with self.changes.watching():
            return await self._subscriptions(ctx, params)

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Reply:
        caller = self._caller_of(ctx)
        key = _request_key(ctx.request.scope, ctx.request_id) if ctx.request else ()
        with anyio.CancelScope() as stop:
            if key:
                self._running[key] = stop
            try:
                return await CallRequest(self._fleet, ctx, caller, params).answer()
            except (ToolfleetError, ValueError) as error:
                return error_reply(f"Error: {caller.explain(error)}")
            finally:
                self._running.pop(key, None)
        return error_reply("Error: the call was cancelled. The tool may have run.")


def _request_key(scope: Scope, request_id: types.RequestId | None) -> tuple[object, ...]:
    session = Headers(scope=scope).get(SESSION_HEADER)
    return (scope.get("toolfleet.owner"), session, request_id) if session else ()
