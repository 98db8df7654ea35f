"""`Fleet`: `AsyncFleet`'s methods, run to completion on one background loop a process."""

from typing import Any, Self, Unpack

from toolfleet_broker.client.background import blocking, iterating, wait_for, waiting
from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.events import AsyncEvents
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.client.sync_approvals import Approvals
from toolfleet_broker.settings import SettingsOptions


class Batch:
    """A handle on a batch. It holds nothing, so any process can make one from the id."""

    def __init__(self, aio: AsyncBatch) -> None:
        self.aio = aio
        self.id = aio.id

    def __repr__(self) -> str:
        return repr(self.aio)

    wait = waiting(AsyncBatch.wait)
    wait_until_blocked = waiting(AsyncBatch.wait_until_blocked)
    status = blocking(AsyncBatch.status)
    cancel = blocking(AsyncBatch.cancel)
    delete = blocking(AsyncBatch.delete)
    as_completed = iterating(AsyncBatch.as_completed)


class Events:
    """`fleet.events`."""

    def __init__(self, aio: AsyncEvents) -> None:
        self.aio = aio

    consume = iterating(AsyncEvents.consume)
    follow = iterating(AsyncEvents.follow)
    actions = blocking(AsyncEvents.actions)


class Fleet:
    """A producer's handle on a fleet, safe across threads and after a fork. `aio` is its `AsyncFleet`."""

    def __init__(self, url: str | None = None, **settings: Unpack[SettingsOptions]) -> None:
        self.aio = AsyncFleet(url, **settings)
        self.settings = self.aio.settings
        self.approvals = Approvals(self.aio)
        self.events = Events(self.aio.events)
        self.signature = self.aio.signature

    def __repr__(self) -> str:
        return f"<Fleet {self.aio.address} {self.settings.namespace}>"

    run = waiting(AsyncFleet.run)
    tools = blocking(AsyncFleet.tools)
    status = blocking(AsyncFleet.status)
    forget_tool = blocking(AsyncFleet.forget_tool)
    close = blocking(AsyncFleet.close)

    calls = blocking(AsyncFleet.calls)
    count_calls = blocking(AsyncFleet.count_calls)
    call = blocking(AsyncFleet.call)
    resolve = blocking(AsyncFleet.resolve)
    cancel_call = blocking(AsyncFleet.cancel_call)
    cancel_batch = blocking(AsyncFleet.cancel_batch)
    replay_calls = iterating(AsyncFleet.replay_calls)
    cancel_calls = iterating(AsyncFleet.cancel_calls)
    pause_tool = blocking(AsyncFleet.pause_tool)
    resume_tool = blocking(AsyncFleet.resume_tool)
    erase = blocking(AsyncFleet.erase)
    prune = blocking(AsyncFleet.prune)
    series = blocking(AsyncFleet.series)

    def submit(self, calls: Any, **options: Unpack[BatchOptions]) -> Batch:
        """Store a batch and return at once. From here on, every call gets a result."""
        return self.batch(wait_for(self.aio.submit(calls, **options)).id)

    def batch(self, id: str) -> Batch:
        """A handle on a batch that any process submitted."""
        return Batch(AsyncBatch(self.settings, id, self.approvals))

    def replay(self, batch_id: str, index: int, *, by: str, confirm: bool = False) -> Batch:
        """Run a failed call again. Asking again gives the same batch. See `AsyncFleet.replay`."""
        return self.batch(wait_for(self.aio.replay(batch_id, index, by=by, confirm=confirm)).id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
