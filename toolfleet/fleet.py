"""`Fleet` and `AsyncFleet` as users get them: the broker's clients, with `local`."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any, Self, Unpack

from toolfleet_broker.client import fleet, sync
from toolfleet_broker.settings import SettingsOptions
from toolfleet_registry.execution.threads import run_in_thread


@contextmanager
def _local_fleet(tools: Any, settings: SettingsOptions) -> Iterator[str]:
    from toolfleet.local.server import private_server
    from toolfleet_worker.celery.app import celery_app
    from toolfleet_worker.celery.launch import worker_thread

    with private_server() as url, worker_thread(celery_app(tools, url, **settings)):
        yield url


class Fleet(sync.Fleet):
    """A producer's handle on a fleet, safe across threads and after a fork."""

    @classmethod
    @contextmanager
    def local(cls, tools: Any, **settings: Unpack[SettingsOptions]) -> Iterator[Self]:
        """A private server and a Celery worker on a thread of this process: for a first try, and tests."""
        with _local_fleet(tools, settings) as url, cls(url, **settings) as local:
            yield local


class AsyncFleet(fleet.AsyncFleet):
    """`Fleet`'s methods, awaited."""

    @classmethod
    @asynccontextmanager
    async def local(cls, tools: Any, **settings: Unpack[SettingsOptions]) -> AsyncIterator[Self]:
        """As `Fleet.local`. The tools run on the worker's loop, not on this one."""
        stack = ExitStack()
        try:
            url = await run_in_thread(stack.enter_context, _local_fleet(tools, settings))
            async with cls(url, **settings) as local:
                yield local
        finally:
            await run_in_thread(stack.close)
