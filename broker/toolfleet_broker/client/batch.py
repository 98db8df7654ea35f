"""A submitted batch, and the ways to wait for it."""

import asyncio
from collections.abc import AsyncGenerator

from toolfleet_broker.client.connections import Client, client_for
from toolfleet_broker.client.listener import Waiter
from toolfleet_broker.client.reader import Head, Reader, not_found
from toolfleet_broker.client.submission import Submission, check_text
from toolfleet_broker.errors import FleetUnavailable
from toolfleet_broker.monitor.batch_status import BatchStatus, read_status
from toolfleet_broker.settings import Settings
from toolfleet_registry.results import Results, ToolResult


class AsyncBatch:
    """A handle on a batch. It holds nothing, so any process can make one from the id."""

    def __init__(self, settings: Settings, id: str) -> None:
        check_text("a batch's id", id)
        self.id = id
        self._settings = settings

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    async def wait(self, timeout: float | None = None) -> Results:
        """The results in call order. `TimeoutError` leaves the batch running. Outlasts a Redis outage."""
        client, reader = client_for(self._settings), Reader(self.id)
        await client.listener.open()
        with client.listener.waiting(self.id) as waiter:
            await reader.read(client.link, client.listener.client)
            try:
                async with asyncio.timeout(timeout):
                    return await _gather(client, reader, waiter)
            except TimeoutError:
                raise self._late(timeout) from None

    async def as_completed(self, timeout: float | None = None) -> AsyncGenerator[ToolResult, None]:
        """Each result as it settles, in the same order for every reader. `index` is its call's position."""
        client, reader, given = client_for(self._settings), Reader(self.id), 0
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        await client.listener.open()
        with client.listener.waiting(self.id) as waiter:
            await reader.read(client.link, client.listener.client, "stream")
            while True:
                for record in reader.records[given:]:
                    given += 1
                    yield reader.result(record)
                if reader.done:
                    return
                try:
                    async with asyncio.timeout_at(deadline):
                        await waiter.news()
                        await _catch_up(client, reader, "stream")
                except TimeoutError:
                    raise self._late(timeout) from None

    async def status(self) -> BatchStatus:
        """Each call's state and timeline, and why the batch has not ended."""
        return await read_status(client_for(self._settings).link, Reader(self.id))

    async def cancel(self) -> None:
        """Settle every unfinished call as `cancelled`, and stop those that are running where they can be."""
        while more := await client_for(self._settings).link.run("cancel", self.id):
            pass
        if more is None:
            raise not_found(self.id)

    async def owner(self) -> str | None:
        """The `owner` that the batch was submitted with."""
        link = client_for(self._settings).link
        calls, owner = await link.command("HMGET", f"{link.prefix}batch:{self.id}", "n", "owner")
        if calls is None:
            raise not_found(self.id)
        return None if owner is None else str(owner, "utf-8")

    def _late(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f"batch {self.id} did not end within {timeout} s. It goes on; status() says why")


async def submit_and_wait(batch: Submission, timeout: float | None = None) -> Results:
    """Submit, and have the results pushed: one round trip. `batch.id` is the stored batch's afterwards."""
    client, own_id = client_for(batch.settings), batch.id
    listener = client.listener
    await listener.open()
    batch.fields += ("watch", f" {listener.client}")
    waiter = listener.add(own_id)
    try:
        batch.id, created = await client.submitter.submit(batch)
        if created is None or len(batch.settled) == len(batch.calls):
            return await AsyncBatch(batch.settings, batch.id).wait(timeout)
        gathering = _gather(client, Reader(own_id, Head(batch.heads, batch.options, created)), waiter)
        if timeout is None:
            return await gathering
        async with asyncio.timeout(timeout):
            return await gathering
    finally:
        listener.remove(own_id, waiter)


async def _gather(client: Client, reader: Reader, waiter: Waiter) -> Results:
    while not reader.done:
        await waiter.news()
        if waiter.records:
            reader.records = waiter.records
        else:
            await _catch_up(client, reader, "watch")
    return reader.results()


async def _catch_up(client: Client, reader: Reader, mode: str) -> None:
    while True:
        try:
            return await reader.read(client.link, client.listener.client, mode)
        except FleetUnavailable:
            await asyncio.sleep(0.25)
