"""Puts the fleet's MCP server behind a `submit` token."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolfleet.gateway.access import bearer
from toolfleet.gateway.operation import Gateway
from toolfleet.gateway.problems import Problem, Refusal


class GuardedMCP:
    def __init__(self, gateway: Gateway, app: ASGIApp) -> None:
        self._gateway, self._app = gateway, app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        sent: Message = {}

        async def write(message: Message) -> None:
            nonlocal sent
            sent = message
            await send(message)

        try:
            token = await self._gateway.access.admit(headers, ["submit"])
            # A call is cancelled with its request, so a stopping gateway gives it time to end.
            drains = scope["method"] == "POST" and headers.get(b"mcp-method") != b"subscriptions/listen"
            async with self._gateway.waits.enter(bearer(headers), None, drains=drains):
                await self._app({**scope, "toolfleet.owner": token.id}, receive, write)
        except Exception as error:
            stopping = isinstance(error, TimeoutError)
            problem = Problem.of(Refusal(503, "the gateway is stopping") if stopping else error)
            if not sent:
                await problem.response()(scope, receive, send)
            elif sent["type"] == "http.response.start" or sent.get("more_body"):
                await send({"type": "http.response.body", "body": b""})
