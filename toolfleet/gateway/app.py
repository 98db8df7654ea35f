"""Assembles the gateway's ASGI application."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from importlib.util import find_spec

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolfleet.gateway import approvals, batches, operating, overview
from toolfleet.gateway.endpoint import Endpoint
from toolfleet.gateway.mcp import GuardedMCP
from toolfleet.gateway.openapi import describe
from toolfleet.gateway.operation import JSON, Gateway
from toolfleet.gateway.pages import fixed_route, page_routes
from toolfleet.gateway.problems import Problem, Refusal

OPERATIONS = [*batches.operations, *approvals.operations, *operating.operations, *overview.operations]


def create_app(gateway: Gateway) -> Starlette:
    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with gateway.fleet, gateway.waits.sweeping(), serving_mcp:
            yield

    app = Starlette(lifespan=lifespan, exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    for path in dict.fromkeys(operation.path for operation in OPERATIONS):
        endpoint = Endpoint(gateway, (operation for operation in OPERATIONS if operation.path == path))
        pattern = path.replace("/tools/{id}", "/tools/{id:path}")  # A tool's name may have a slash.
        app.routes.append(Route(pattern, endpoint, methods=list(endpoint.operations)))
    app.routes.append(fixed_route("/openapi.json", msgspec.json.encode(describe(OPERATIONS)), JSON))
    app.routes.extend(page_routes())
    serving_mcp = _add_mcp(app, gateway) if find_spec("mcp") else nullcontext()
    return app


def _add_mcp(app: Starlette, gateway: Gateway) -> AbstractAsyncContextManager[None]:
    from toolfleet.mcp_serving import http_app

    served, lifespan = http_app(gateway.fleet)
    app.routes.append(Route("/mcp", GuardedMCP(gateway, served)))
    return lifespan


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    detail = f"there is no such {'method on this path' if error.status_code == 405 else 'path'}; see /docs"
    response = Problem.of(Refusal(error.status_code, detail)).response()
    response.headers.update(error.headers or {})
    return response
