"""The Tasks extension. A task is a call's batch under the batch's id, so any replica can answer for it."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import mcp_types as types
from mcp import MCPError, Method
from mcp.server import Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolfleet.mcp_serving.callers import Caller, Context
from toolfleet.mcp_serving.progress import progress_of
from toolfleet.mcp_serving.replies import result_reply
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.errors import BatchNotFound
from toolfleet_broker.monitor.batch_status import BatchStatus
from toolfleet_broker.settings import ms

EXTENSION = "io.modelcontextprotocol/tasks"

_POLL_SECONDS = 1


class _TaskParams(types.RequestParams):
    task_id: str


def takes_tasks(ctx: Context) -> bool:
    """Whether this very request declares the extension."""
    capabilities = ctx.session.client_capabilities
    declared = capabilities is not None and EXTENSION in (capabilities.extensions or ())
    return declared and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


async def describe_task(fleet: AsyncFleet, status: BatchStatus, protocol_version: str) -> dict[str, Any]:
    """The call as `tasks/get` gives it."""
    (call,), settings = status.calls, fleet.settings
    latest = call.timeline[-1]
    updated_at = latest.end or latest.start
    # Nothing is forgotten before it ends, so until then the limit moves on with each answer.
    ends_by = updated_at if call.result else status.now + settings.approval_ttl
    task = {
        "taskId": status.id,
        "createdAt": _timestamp(status.submitted_at),
        "lastUpdatedAt": _timestamp(updated_at),
        "ttlMs": ms(ends_by + settings.batch_retention - status.submitted_at),
        "pollIntervalMs": ms(_POLL_SECONDS),
    }
    if call.result is None:
        return task | {"status": "working", "statusMessage": progress_of(status).message}
    if call.result.status == "cancelled":
        return task | {"status": "cancelled", "statusMessage": call.result.content}
    reply = await result_reply(fleet, status.identity, call.result, protocol_version)
    return task | {
        "status": "completed",
        "result": reply.model_dump(mode="json", by_alias=True, exclude_none=True),
    }


class Tasks:
    """The extension's requests."""

    def __init__(self, fleet: AsyncFleet, caller_of: Callable[[Context], Caller]) -> None:
        self._fleet = fleet
        self._caller_of = caller_of

    def add_to(self, server: Server[Any]) -> None:
        server.extensions[EXTENSION] = {}
        for name, handler in (("get", self._get), ("update", self._update), ("cancel", self._cancel)):
            method: Method[_TaskParams, Any] = Method(
                f"tasks/{name}", _TaskParams, types.Result, name_param="taskId"
            )
            server.add_method(method, handler)

    async def _get(self, ctx: Context, params: _TaskParams) -> dict[str, Any]:
        with self._caller_of(ctx).protocol_errors():
            return await describe_task(self._fleet, await self._find(ctx, params), ctx.protocol_version)

    async def _update(self, ctx: Context, params: _TaskParams) -> dict[str, Any]:
        """No task asks for input, since the client is never the one who approves."""
        with self._caller_of(ctx).protocol_errors():
            await self._find(ctx, params)
        return {}

    async def _cancel(self, ctx: Context, params: _TaskParams) -> dict[str, Any]:
        with self._caller_of(ctx).protocol_errors():
            await self._fleet.batch((await self._find(ctx, params)).id).cancel()
        return {}

    async def _find(self, ctx: Context, params: _TaskParams) -> BatchStatus:
        """Another caller's task gets the same answer as one that does not exist."""
        if not takes_tasks(ctx):
            needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            raise MCPError(
                types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"declare the extension {EXTENSION}", needed
            )
        caller = self._caller_of(ctx)
        with suppress(BatchNotFound, ValueError):
            batch = self._fleet.batch(params.task_id)
            summary = await batch.summary()
            if summary.owner == caller.owner and summary.calls == 1:
                status = await batch.status()
                if status.identity == caller.identity:
                    return status
        raise MCPError(types.INVALID_PARAMS, "there is no such task, or it is no longer kept")


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
