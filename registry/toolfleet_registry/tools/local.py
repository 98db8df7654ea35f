"""The base of tools whose body is Python code in this process."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from toolfleet_registry.context import RunContext
from toolfleet_registry.execution.materializing import SCALARS, amaterialize, materialize
from toolfleet_registry.execution.threads import call_either
from toolfleet_registry.tools.base import BaseTool


class LocalTool(BaseTool):
    """Reads what the body returns where the body ran, because a cursor or a queryset belongs to its thread.

    A kind supplies `body`, and sets `blocking` if that is a sync function.
    """

    def body(self, ctx: RunContext, arguments: dict[str, Any]) -> Callable[[], Any]:
        """The user's code, with its arguments filled in."""
        raise NotImplementedError

    def output_of(self, returned: Any) -> Any:
        """The result, out of whatever a framework wraps it in."""
        return returned

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        body = self.body(ctx, arguments)
        if self.blocking:
            return await call_either(self._run_and_read, body, ctx.max_result_bytes)
        return await self._await_and_read(body(), ctx.max_result_bytes)

    async def invoke_directly(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        return self.output_of(await call_either(self.body(ctx, arguments)))

    def _run_and_read(self, body: Callable[[], Any], limit: int) -> Any:
        returned = body()
        if type(returned) in SCALARS:
            return returned
        if inspect.isawaitable(returned):
            return self._await_and_read(returned, limit)
        return materialize(self.output_of(returned), limit)

    async def _await_and_read(self, running: Awaitable[Any], limit: int) -> Any:
        returned = await running
        return returned if type(returned) in SCALARS else await amaterialize(self.output_of(returned), limit)
