"""Who a request is from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp_types import INTERNAL_ERROR

from toolfleet_broker.errors import FleetUnavailable
from toolfleet_registry.errors import ToolfleetError

Context = ServerRequestContext[Any, Any]


@dataclass(frozen=True)
class Caller:
    """A caller sees only the calls that were made with the same owner and identity."""

    owner: str | None
    identity: str | None
    remote: bool

    @classmethod
    def of(cls, ctx: Context, stdio_identity: str | None) -> Self:
        if ctx.request is None:
            return cls(owner=None, identity=stdio_identity, remote=False)
        scope = ctx.request.scope
        identity = scope.get("toolfleet.identity", ctx.request.headers.get("toolfleet-identity"))
        return cls(owner=scope.get("toolfleet.owner"), identity=identity, remote=True)

    def explain(self, error: Exception) -> str:
        # Where Redis is, is no business of a remote client or its model.
        return (
            "the fleet can't be reached"
            if self.remote and isinstance(error, FleetUnavailable)
            else str(error)
        )

    @contextmanager
    def protocol_errors(self) -> Iterator[None]:
        """Answer a failure inside the block with a JSON-RPC error."""
        try:
            yield
        except (ToolfleetError, ValueError) as error:
            raise MCPError(INTERNAL_ERROR, self.explain(error)) from None
