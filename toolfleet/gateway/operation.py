"""What a route is. One declaration drives both the serving and the OpenAPI document."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, get_type_hints

from msgspec import Meta
from starlette.types import Receive

from toolfleet.gateway.access import Access, Headers, bearer
from toolfleet.gateway.connections import UnsentAnswers
from toolfleet.gateway.waits import LongWait, LongWaits
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.tokens import Scope, Token, Tokens
from toolfleet_registry.limits import MAX_ID_LENGTH

JSON, EVENTS, TEXT = "application/json", "text/event-stream", "text/plain"

Handler = Callable[..., Awaitable[Any]]
Text = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
"""A name or an id in a request."""


class Gateway:
    """What all requests share. None of it is state that another replica would need."""

    def __init__(self, fleet: AsyncFleet) -> None:
        tokens = Tokens(fleet.settings)
        self.fleet = fleet
        self.access = Access(tokens)
        self.unsent = UnsentAnswers(fleet.settings.max_unsent_bytes)
        self.waits = LongWaits(tokens)


@dataclass(slots=True)
class Request:
    gateway: Gateway
    headers: Headers
    receive: Receive
    path: Mapping[str, str]
    """The value of each `{name}` in the route's path."""
    token: Token = field(init=False)
    """Unset on a route that needs none."""

    @property
    def fleet(self) -> AsyncFleet:
        return self.gateway.fleet

    @property
    def id(self) -> str:
        return self.path["id"]

    def header(self, name: str) -> str | None:
        value = self.headers.get(name.lower().encode())
        return None if value is None else value.decode("latin-1")

    def long_wait(self) -> LongWait:
        """Wrap a long poll or a stream in this, so that it ends with its client, token or replica."""
        return self.gateway.waits.enter(bearer(self.headers), self.receive)


@dataclass(frozen=True)
class Operation:
    """The handler's `query` and `body` parameters, return type and docstring complete the description."""

    method: str
    path: str
    scopes: tuple[Scope, ...]
    problems: tuple[int, ...]
    media_type: str
    headers: Mapping[str, dict[str, Any]]
    """The JSON Schema of each request header that the handler reads."""
    handler: Handler
    types: Mapping[str, Any]


class Operations(list[Operation]):
    def add(
        self,
        route: str,
        *scopes: Scope,
        problems: tuple[int, ...] = (),
        media_type: str = JSON,
        headers: Mapping[str, dict[str, Any]] | None = None,
    ) -> Callable[[Handler], Handler]:
        """Declare the handler of `METHOD /path`, for tokens with any of the scopes."""
        method, path = route.split()

        def declare(handler: Handler) -> Handler:
            types = get_type_hints(handler, include_extras=True)
            self.append(Operation(method, path, scopes, problems, media_type, headers or {}, handler, types))
            return handler

        return declare
