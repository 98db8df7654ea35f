"""Follows a batch as it runs, without keeping its results in memory."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from msgspec import structs

from toolfleet.gateway.events import Events, event, interleave
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.errors import FleetUnavailable
from toolfleet_broker.ledger.batches import Standing
from toolfleet_registry.context import Progress

_PAGE = 1000
_PROGRESS_GAP_SECONDS = 0.25


def batch_events(fleet: AsyncFleet, batch_id: str, after: int) -> Events:
    """The results after the first `after`, then `done`, and meanwhile the calls' progress."""
    return interleave(_results(fleet, batch_id, after), _progress(fleet, batch_id))


async def wait_until_blocked(fleet: AsyncFleet, batch_id: str) -> None:
    """As the batch's own method, which would read and keep every result while it waits."""
    async with aclosing(_looks(fleet, batch_id)) as looks:
        async for unfinished, standings in looks:
            if sum(each.state.state == "awaiting_approval" for each in standings) == unfinished:
                return


async def _results(fleet: AsyncFleet, batch_id: str, after: int) -> Events:
    count = 0
    async with aclosing(fleet.batch(batch_id).as_completed()) as results:
        async for result in results:
            count += 1
            if count > after:
                yield event("result", result, count)
    yield event("done", {"id": batch_id, "calls": count}, count + 1)


async def _progress(fleet: AsyncFleet, batch_id: str) -> Events:
    told: dict[int, Progress] = {}
    await asyncio.sleep(_PROGRESS_GAP_SECONDS)  # Most batches end sooner, and so pay nothing for this.
    async with aclosing(_looks(fleet, batch_id)) as looks:
        async for _, standings in looks:
            for index, standing in enumerate(standings):
                if standing.progress and standing.progress != told.get(index):
                    told[index] = standing.progress
                    yield event("progress", {"index": index, **structs.asdict(standing.progress)})
            await asyncio.sleep(_PROGRESS_GAP_SECONDS)


async def _looks(fleet: AsyncFleet, batch_id: str) -> AsyncGenerator[tuple[int, list[Standing]], None]:
    """After each change: how many calls are unfinished, and where each call stands. Outlasts an outage."""
    batch = fleet.batch(batch_id)
    async with aclosing(batch.changes()) as changes:
        async for _ in changes:
            with suppress(FleetUnavailable):
                # In this order, a call that ends in between can't make the batch look blocked.
                summary, standings = await batch.summary(), []
                indexes = range(0 if summary.done else summary.calls)
                for first in indexes[::_PAGE]:
                    standings += await fleet.ledger.batches.standings(
                        batch_id, indexes[first : first + _PAGE]
                    )
                yield summary.calls - summary.settled, standings
