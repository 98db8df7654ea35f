"""Runs one call for a caller that never learns the batch's id, so the batch must end with its wait."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.client.submission import Submission
from toolfleet_broker.errors import BatchNotFound, FleetUnavailable

log = logging.getLogger("toolfleet.client")


@asynccontextmanager
async def attended(
    fleet: AsyncFleet, call: dict[str, Any], options: BatchOptions
) -> AsyncIterator[AsyncBatch]:
    """Submit a call. If the block is cancelled or fails, cancel the call and its approval."""
    submission = await fleet.prepare([call], options)
    storing = asyncio.create_task(submission.store())
    async with withdrawing(fleet, submission, storing):
        # Redis may apply a submit that was cut short, and then after the cancel that was meant for it.
        await asyncio.shield(storing)
        yield fleet.batch(submission.id)


@asynccontextmanager
async def withdrawing(
    fleet: AsyncFleet, submission: Submission, storing: asyncio.Task[Any]
) -> AsyncIterator[None]:
    """If the block is cancelled or fails, cancel the call and its approval, once `storing` has ended."""
    try:
        yield
    except (Exception, asyncio.CancelledError):
        with anyio.CancelScope(shield=True):
            await _see_through(lambda: _withdraw(fleet, submission, storing))
        raise


async def _see_through(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Finish `work` on a task of its own, however often this one is cancelled meanwhile."""
    while True:
        task = asyncio.create_task(work())
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():  # asyncio.run() cancels every task once as it ends, that one too.
            return task.result()


async def _withdraw(fleet: AsyncFleet, submission: Submission, storing: asyncio.Task[Any]) -> None:
    name = submission.batch.calls[0].name
    await asyncio.wait([storing])
    try:
        await fleet.batch(submission.id).cancel()
        log.info("cancelled batch %s (%r), whose caller stopped waiting", submission.id, name)
    except BatchNotFound:
        pass
    except FleetUnavailable as error:
        log.error("batch %s (%r) could not be cancelled and may still run: %s", submission.id, name, error)
