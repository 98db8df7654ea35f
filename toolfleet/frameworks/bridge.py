"""What every framework's module needs of a fleet: its schemas, and one call on the application's terms."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast

from toolfleet.frameworks.attended import run_attended
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.options import BatchOptions, RunOptions, check_options
from toolfleet_broker.client.sync import Fleet
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.results import ToolResult

ContextT = TypeVar("ContextT")

_PER_RUN = ("identity", "session_id", "state")


class CallOptions(RunOptions, Generic[ContextT], total=False):
    """A batch's options. These three may each be a function of the framework's context."""

    identity: str | Callable[[ContextT], str | None] | None
    session_id: str | Callable[[ContextT], str | None] | None
    state: Mapping[str, Any] | Callable[[ContextT], Mapping[str, Any] | None] | None


class Bridge(Generic[ContextT]):
    def __init__(self, fleet: Fleet | AsyncFleet, options: CallOptions[ContextT]) -> None:
        if not isinstance(fleet, Fleet | AsyncFleet):
            raise TypeError(f"expected a Fleet or an AsyncFleet, not a {type(fleet).__name__}")
        given: dict[str, Any] = dict(options)
        if unknown := sorted(given.keys() - CallOptions.__annotations__.keys()):
            raise TypeError(
                f"unknown option {unknown[0]!r}; the options are {', '.join(CallOptions.__annotations__)}"
            )
        self._fleet = fleet.aio if isinstance(fleet, Fleet) else fleet
        self._per_run = {name: given.pop(name) for name in _PER_RUN if callable(given.get(name))}
        self._fixed = cast(BatchOptions, given)
        check_options(self._fixed)

    def options(self, context: ContextT) -> BatchOptions:
        return cast(BatchOptions, self._fixed | {name: read(context) for name, read in self._per_run.items()})

    async def schemas(self, options: BatchOptions | None = None) -> list[dict[str, Any]]:
        """Each tool's `name`, `description` and `parameters`; by default, for the options that are fixed."""
        given = self._fixed if options is None else options
        tools = await self._fleet.tools(
            identity=given.get("identity"), session_id=given.get("session_id"), state=given.get("state")
        )
        if not tools and not (await self._fleet.status()).tools:
            raise ToolfleetError("no worker has advertised a tool yet; start one with `toolfleet worker`")
        return [tool["function"] for tool in tools]

    async def call(self, call_id: str | None, name: str, arguments: Any, options: BatchOptions) -> ToolResult:
        return await run_attended(self._fleet, {"id": call_id, "name": name, "arguments": arguments}, options)
