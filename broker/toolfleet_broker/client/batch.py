"""A submitted batch, and the ways to wait for it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.listener import Waiter
from toolfleet_broker.client.options import check_text
from toolfleet_broker.client.reader import Reader
from toolfleet_broker.errors import BatchUnfinished, FleetUnavailable
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.batches import BatchSummary, Watch
from toolfleet_broker.ledger.results import Result
from toolfleet_broker.monitor.batch_status import BatchStatus, read_status
from toolfleet_broker.settings import Settings
from toolfleet_registry.results import Results, ToolResult

T = TypeVar("T")
_LOOK_AGAIN_SECONDS = 1
_NO_RESULTS = 2**31
"""More chunks than any batch has, so a read that skips them gets none."""


class AsyncBatch:
    """A handle on a batch. It holds nothing, so any process can make one from the id."""

    def __init__(self, settings: Settings, id: str, approvals: Any = None) -> None:
        check_text("a batch's id", id)
        self.id = id
        self._settings, self._approvals = settings, approvals

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    @property
    def _ledger(self) -> Ledger:
        return client_for(self._settings).ledger

    async def wait(self, timeout: float | None = None) -> Results:
        """The results in call order. `TimeoutError` leaves the batch running. Outlasts a Redis outage."""
        reader = Reader(self._ledger, self.id)
        async with self._listening() as (waiter, client):
            settled = await reader.read(Watch(client))
            async with self._until(_deadline(timeout), timeout):
                return await gather_results(reader, waiter, client, settled)

    async def wait_until_done(self, timeout: float | None = None) -> None:
        """As `wait`, but reads no result."""
        async with self._listening() as (waiter, client):
            look = partial(self._ledger.batches.read, self.id, _NO_RESULTS, False, Watch(client))
            page = await look()
            async with self._until(_deadline(timeout), timeout):
                while page.settled < page.calls:
                    await waiter.news()
                    page = await _through_outages(look)

    async def wait_until_blocked(self, timeout: float | None = None) -> BatchStatus:
        """The status, once the batch is done or all that is left of it waits for a person."""
        async with self._listening(streams=True) as (waiter, client):
            await self._ledger.batches.read(self.id, _NO_RESULTS, False, Watch(client, each_change=True))
            status = await self.status()
            async with self._until(_deadline(timeout), timeout):
                while not status.blocked:
                    # A repeat may wait for a call of another batch, of whose pause no news comes here.
                    with suppress(TimeoutError):
                        await asyncio.wait_for(waiter.news(), _LOOK_AGAIN_SECONDS)
                    status = await _through_outages(self.status)
        return status

    async def as_completed(self, timeout: float | None = None) -> AsyncGenerator[ToolResult, None]:
        """Each result as it settles, in the same order for every reader. `index` is its call's position."""
        reader, deadline = Reader(self._ledger, self.id), _deadline(timeout)
        async with self._listening(streams=True) as (waiter, client):
            read_page = partial(reader.read_page, Watch(client, each_change=True))
            page = await read_page()
            while True:
                for result in page:
                    yield reader.head.tool_result(result)
                if reader.done:
                    return
                if reader.caught_up:
                    async with self._until(deadline, timeout):
                        await waiter.news()
                        page = await _through_outages(read_page)
                else:
                    page = await _through_outages(read_page)

    async def changes(self) -> AsyncGenerator[None, None]:
        """Yield at once, and then whenever a call has ended, begun, paused or made progress. Never ends."""
        async with self._listening(streams=True) as (waiter, client):
            await self._ledger.batches.read(self.id, _NO_RESULTS, False, Watch(client, each_change=True))
            while True:
                yield
                await waiter.news()

    async def status(self) -> BatchStatus:
        """Each call's state and timeline, and why the batch has not ended."""
        return await read_status(self._ledger, self.id, self._approvals)

    async def summary(self) -> BatchSummary:
        """Its owner and its size. This costs the same however large the batch is."""
        return await self._ledger.batches.summary(self.id)

    async def cancel(self) -> None:
        """Settle every unfinished call as `cancelled`, and stop those that are running where they can be."""
        while await self._ledger.batches.cancel(self.id):
            pass

    async def delete(self) -> None:
        """Free a finished batch's results now. Its `key` is still remembered."""
        if not await self._ledger.batches.delete(self.id):
            raise BatchUnfinished(f"batch {self.id} has not ended; cancel it first")

    @asynccontextmanager
    async def _listening(self, streams: bool = False) -> AsyncIterator[tuple[Waiter, str]]:
        listener = client_for(self._settings).listener
        await listener.open()
        with listener.waiting(self.id, streams) as waiter:
            yield waiter, listener.client

    @asynccontextmanager
    async def _until(self, deadline: float | None, timeout: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(deadline):
                yield
        except TimeoutError:
            late = f"batch {self.id} did not end within {timeout} s. It goes on; status() says why"
            raise TimeoutError(late) from None


async def gather_results(
    reader: Reader, waiter: Waiter, client: str, so_far: Iterable[Result] = ()
) -> Results:
    """Wait for the results of a batch that `client` watches."""
    settled = list(so_far)
    while not reader.done:
        await waiter.news()
        if waiter.results:
            return reader.head.results(waiter.results)
        while True:
            settled += await _through_outages(partial(reader.read_page, Watch(client)))
            if reader.caught_up:
                break
    return reader.head.results(settled)


async def _through_outages(read: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await read()
        except FleetUnavailable:
            await asyncio.sleep(0.25)


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else asyncio.get_running_loop().time() + timeout
