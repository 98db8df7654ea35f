"""The routes about the fleet as a whole."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, convert

from toolfleet.gateway.metrics import read_metrics
from toolfleet.gateway.operation import TEXT, Operations, Request, Text
from toolfleet.gateway.problems import Refusal, out_of_reach
from toolfleet_broker.client.options import check_text
from toolfleet_broker.client.tokens import SCOPES, Token
from toolfleet_broker.errors import FleetUnavailable
from toolfleet_broker.monitor.fleet_status import FleetStatus
from toolfleet_registry.providers.schemas import Provider

operations = Operations()


class ToolsQuery(Struct, frozen=True, forbid_unknown_fields=True):
    provider: Annotated[
        Provider | UnsetType, Meta(description="Whose shape and rules. Without it: OpenAI Chat's shape.")
    ] = UNSET
    only: Annotated[tuple[Text, ...], Meta(description="A name or a pattern. Repeat it for several.")] = ()
    identity: Annotated[Text, Meta(description="For tools that are offered on a condition.")] = ""
    session_id: Annotated[Text, Meta(description="For tools that are offered on a condition.")] = ""


class ToolSchema(Struct):
    name: str
    description: str
    parameters: Annotated[dict[str, Any], Meta(description="The JSON Schema of its arguments.")]


class Time(Struct):
    now: float


class Health(Struct):
    status: Literal["ok"]


@operations.add("GET /v1/tools", "submit", "approve", "operate")
async def list_tools(request: Request, query: ToolsQuery) -> list[dict[str, Any]]:
    """List the tools' schemas, ready for a model's `tools` parameter."""
    return await request.fleet.tools(
        query.provider or None,
        only=query.only or None,
        identity=query.identity or None,
        session_id=query.session_id or None,
    )


@operations.add("GET /v1/tools/{id}", "approve")
async def get_tool(request: Request) -> ToolSchema:
    """Get one tool's own schema, by its name. It is what an edit has to satisfy."""
    check_text("a tool's name", request.id)
    schema = (await request.fleet.ledger.catalog.schemas([request.id])).get(request.id)
    if schema is None:
        raise Refusal(404, f"there is no tool {request.id!r}")
    return convert(schema["function"], ToolSchema)


@operations.add("GET /v1/status", "approve", "operate", "metrics")
async def get_status(request: Request) -> FleetStatus:
    """Get the workers, the queues, and each tool's last minute."""
    return await request.fleet.status()


@operations.add("GET /v1/token", *SCOPES)
async def get_token(request: Request) -> Token:
    """Get this token's name, scopes and roles."""
    return request.token


@operations.add("GET /v1/time", *SCOPES)
async def get_time(request: Request) -> Time:
    """Get the fleet's clock, which is Redis's.

    Every time in an answer is by this clock, so work out an age from it and not from your own.
    """
    return Time(await request.fleet.ledger.server.time())


@operations.add("GET /metrics", *SCOPES, media_type=TEXT)
async def get_metrics(request: Request) -> bytes:
    """Get the fleet's metrics, for Prometheus."""
    return await read_metrics(request.fleet.ledger, len(request.gateway.waits))


@operations.add("GET /healthz")
async def get_health(request: Request) -> Health:
    """Check that the gateway reaches Redis."""
    try:
        await request.fleet.ledger.server.ping()
    except FleetUnavailable as error:
        raise out_of_reach(error) from None
    return Health("ok")
