"""One operation as a tool."""

import copy
from functools import cached_property, partial
from typing import Any, Self, Unpack

import httpx

from toolfleet_registry.context import RunContext, current_call
from toolfleet_registry.errors import InvalidCall, ToolAuthRequired, ToolfleetError
from toolfleet_registry.execution.rendering import Materialized, ToolOutput
from toolfleet_registry.masking import spellings
from toolfleet_registry.openapi.clients import retire_shared_client, shared_client
from toolfleet_registry.openapi.definitions import Definitions
from toolfleet_registry.openapi.document import Document, log
from toolfleet_registry.openapi.endpoint import Endpoint
from toolfleet_registry.openapi.exchange import exchange
from toolfleet_registry.openapi.failures import IDEMPOTENT_METHODS
from toolfleet_registry.openapi.operations import Operation
from toolfleet_registry.openapi.route import Route
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.policy import PolicyOptions


class OpenAPITool(BaseTool):
    """Calls one operation of an HTTP API. `openapi_toolset` makes these."""

    needs_repair = False

    def __init__(
        self,
        name: str,
        operation: Operation,
        document: Document,
        definitions: Definitions,
        endpoint: Endpoint,
        **policy: Unpack[PolicyOptions],
    ) -> None:
        super().__init__(name, operation.description, **policy)
        self.method = operation.method
        self.path = operation.path
        self.retry_timeouts = operation.method in IDEMPOTENT_METHODS
        self.secrets = endpoint.secrets
        self._source = operation, document, definitions
        self._endpoint = endpoint

    def parameters(self) -> dict[str, Any]:
        if isinstance(self._compiled, Route):
            return self._compiled.signature.schema
        return {"type": "object", "properties": {}, "description": self._compiled}

    def validate(self, encoded: bytes) -> dict[str, Any]:
        route = self._route()
        arguments = super().validate(encoded)
        if route.signature.body:
            route.signature.body.check(route.signature.body_fields(arguments))
        route.draft(arguments)  # So that a call which can't be sent never waits for an approval.
        return arguments

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        credential, own = ctx.credential, self._endpoint.client
        request = self._route().request(arguments, credential)
        repeatable = self.retry_timeouts or self.policy.idempotent
        limit = ctx.max_result_bytes
        if own is None:
            async with shared_client() as client:
                return await exchange(client.send, request, self._masked(ctx), limit, repeatable=repeatable)
        # The call's credential wins over the client's own `auth`.
        auth = None if credential else httpx.USE_CLIENT_DEFAULT
        send = partial(own.send, stream=True, auth=auth, follow_redirects=False)
        return await exchange(send, request, self._masked(ctx), limit, repeatable=repeatable)

    async def execute(self, ctx: RunContext | None = None, /, **kwargs: Any) -> Any:
        """Send the request once. Returns parsed JSON, else text. A failure is a string starting `error:`."""
        # A copy, so that parallel calls with one context don't see each other's credential.
        own = copy.copy(ctx) if ctx else RunContext()
        own.secrets = ()
        if ctx is current_call.get():
            own.credential = None  # It is the calling tool's, and may be for another API.
        try:
            result = await super().execute(own, **kwargs)
        except ToolAuthRequired as error:
            return error.as_model_error()
        except ToolfleetError as error:
            return f"error: {error}"
        if isinstance(result, Materialized):
            return result.data
        return result.content if isinstance(result, ToolOutput) else result

    async def aclose(self) -> None:
        """Close the shared client's connections. A `client` that was given is its owner's to close."""
        if self._endpoint.client is None:
            await retire_shared_client()

    def replace(self, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Self:
        twin = super().replace(name=name, **policy)
        if twin.policy.auth is not self.policy.auth:  # What a credential fills is not an argument.
            for cached in ("_compiled", "_validator", "_defaults"):
                vars(twin).pop(cached, None)
        return twin

    @cached_property
    def _compiled(self) -> Route | str:
        """The route, or why there is none. A worker lists all its tools, so one must not raise."""
        operation, document, definitions = self._source
        try:
            return Route(operation, document, definitions, self._endpoint, self.policy.auth)
        except Exception as error:
            problem = f"{operation.label} cannot be called: its definition is not readable ({error!r})"
            log.warning("%s", problem)
            return problem

    def _route(self) -> Route:
        if isinstance(self._compiled, str):
            raise InvalidCall(self._compiled)
        return self._compiled

    def _masked(self, ctx: RunContext) -> tuple[str, ...]:
        # The pipeline sets `ctx.secrets`. `execute` runs outside it.
        return ctx.secrets or spellings(
            (*self.secrets, *(ctx.credential.secrets() if ctx.credential else ()))
        )
