"""One `tools/call` request: submit or find its batch, and wait for as long as the client can."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
import mcp_types as types

from toolfleet.frameworks.attended import attended
from toolfleet.mcp_serving.callers import Caller, Context
from toolfleet.mcp_serving.progress import ProgressNotices, progress_of
from toolfleet.mcp_serving.replies import error_reply, result_reply
from toolfleet.mcp_serving.tasks import describe_task, takes_tasks
from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.errors import ApprovalNotFound, BatchNotFound, FleetUnavailable
from toolfleet_broker.monitor.batch_status import BatchStatus
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.results import ToolResult
from toolfleet_registry.tools.digests import digest_by_value

Reply = types.CallToolResult | dict[str, Any]
"""A result, or a task."""

_FIRST_LOOK, _SLOWEST_LOOK = 0.25, 2.0
_MOST_EARLIER_CALLS = 16

_ASK_AGAIN = (
    "To get its result, call this tool again with exactly the same arguments. That finds this same call "
    "and does not start another. Other arguments would start another."
)
_NO_LONGER_KEPT = (
    "Error: an earlier call with these arguments waited for approval, and its result is no longer kept. "
    "The tool may have run. Calling it again starts a new call."
)


class CallRequest:
    """A request that is cancelled before it is answered withdraws the call that it started.

    For a client without tasks, a call that pauses is bookmarked under its caller, tool and arguments.
    The same request then finds that call, until its result has been delivered.
    """

    def __init__(
        self, fleet: AsyncFleet, ctx: Context, caller: Caller, params: types.CallToolRequestParams
    ) -> None:
        self._fleet = fleet
        self._ctx = ctx
        self._caller = caller
        self._call = {"id": str(ctx.request_id), "name": params.name, "arguments": params.arguments}
        self._options: BatchOptions = {"identity": caller.identity, "owner": caller.owner}
        self._bookmarks = fleet.ledger.bookmarks
        self._bookmark = digest_by_value(
            {"call": [caller.owner, caller.identity, params.name, params.arguments or {}]}
        )
        self._progress = ProgressNotices(ctx)
        self._answer_by = time.monotonic() + fleet.settings.mcp_approval_wait

    async def answer(self) -> Reply:
        if takes_tasks(self._ctx):
            return await self._start_task()
        if earlier := await self._bookmarks.batches(self._bookmark, _MOST_EARLIER_CALLS):
            return await self._resume([self._fleet.batch(id) for id in earlier])
        return await self._start()

    async def _start_task(self) -> Reply:
        async with attended(self._fleet, self._call, self._options) as batch:
            news = await self._follow(
                batch, until=lambda status: _is_paused(status) or self._is_overdue(status)
            )
        if isinstance(news, ToolResult):
            return await self._reply(news)
        return await describe_task(self._fleet, news, self._ctx.protocol_version) | {"resultType": "task"}

    async def _start(self) -> Reply:
        paused: AsyncBatch | None = None
        try:
            async with attended(self._fleet, self._call, self._options) as batch:
                news = await self._follow(batch, until=_is_paused)
                if isinstance(news, ToolResult):
                    return await self._reply(news)
                # At once, so that the client finds the call even if this process is killed while it waits.
                paused = batch
                await self._add_bookmark(news)
                news = await self._follow(batch, until=self._is_overdue)
        except asyncio.CancelledError:
            if paused:
                await self._forget_if_withdrawn(paused)
            raise
        return await self._deliver(batch, news)

    async def _resume(self, earlier: list[AsyncBatch]) -> Reply:
        """There are several only if the client made them at once. Each result goes to one request."""
        unfinished = []
        for batch in earlier:
            try:
                result = (await batch.status()).calls[0].result
            except BatchNotFound:
                await self._bookmarks.remove(self._bookmark, batch.id)
                return error_reply(_NO_LONGER_KEPT)
            if result is None:
                unfinished.append(batch)
            elif await self._bookmarks.remove(self._bookmark, batch.id):
                return await self._reply(result)
        # If other requests took every result just now, this one shares the last. It never starts a call.
        batch = unfinished[0] if unfinished else earlier[-1]
        return await self._deliver(batch, await self._follow(batch, until=self._is_overdue))

    async def _deliver(self, batch: AsyncBatch, news: ToolResult | BatchStatus) -> Reply:
        if isinstance(news, BatchStatus):
            return error_reply(f"{await self._why_unfinished(news)} {_ASK_AGAIN}")
        reply = await self._reply(news)
        await self._bookmarks.remove(self._bookmark, batch.id)
        return reply

    async def _follow(
        self, batch: AsyncBatch, until: Callable[[BatchStatus], bool]
    ) -> ToolResult | BatchStatus:
        """The result, or the first status that `until` accepts. Outlasts a Redis outage."""
        pause, status = _FIRST_LOOK, None
        while True:
            with suppress(TimeoutError, FleetUnavailable):
                return (await batch.wait(pause))[0]
            with suppress(FleetUnavailable):
                status = await batch.status()
            if status and not status.done:
                await self._progress.send(status)
                if until(status):
                    return status
            pause = min(2 * pause, _SLOWEST_LOOK)

    def _is_overdue(self, _: BatchStatus) -> bool:
        return time.monotonic() >= self._answer_by

    async def _why_unfinished(self, status: BatchStatus) -> str:
        if not (approval_id := status.calls[0].approval_id):
            return f"This call was approved, and has not finished yet ({progress_of(status).message})."
        waiting = f"This call is waiting for approval by a person (approval {approval_id})"
        try:
            approval = await self._fleet.approvals.get(approval_id)
        except (FleetUnavailable, ApprovalNotFound):  # Redis is away, or has just lost it.
            return f"{waiting}."
        return f"{waiting}, and {'may have run already' if approval.in_doubt else 'has not run yet'}."

    async def _reply(self, result: ToolResult) -> types.CallToolResult:
        return await result_reply(self._fleet, self._caller.identity, result, self._ctx.protocol_version)

    async def _add_bookmark(self, status: BatchStatus) -> None:
        approval = await self._fleet.approvals.get(status.calls[0].approval_id or "")
        seconds = approval.expires_at - approval.requested_at + self._fleet.settings.batch_retention
        await self._bookmarks.add(self._bookmark, status.id, seconds)

    async def _forget_if_withdrawn(self, batch: AsyncBatch) -> None:
        """If the tool began all the same, the next request had better hear of that."""
        with anyio.CancelScope(shield=True), suppress(ToolfleetError):
            if not (await batch.status()).calls[0].attempts:
                await self._bookmarks.remove(self._bookmark, batch.id)


def _is_paused(status: BatchStatus) -> bool:
    return status.calls[0].approval_id is not None
