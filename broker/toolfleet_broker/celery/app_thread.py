"""Does the blocking work of a user's Celery app on one thread.

Celery keeps a result backend for each thread, and `rpc://` answers only the thread that sent the task.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from celery import Celery

from toolfleet_broker.celery.internals import drop_result_subscriptions

T = TypeVar("T")


class AppThread:
    def __init__(self, app: Celery) -> None:
        self.app = app
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="toolfleet-celery")

    def start(self, work: Callable[..., T], *args: Any) -> Future[T]:
        """Jobs run in order, each with its caller's context variables."""
        return self._executor.submit(copy_context().run, work, *args)

    async def run(self, work: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(self.start(work, *args))

    async def send(self, apply_async: Callable[[], T]) -> T:
        """For a task whose result will be polled for, or not read at all."""
        return await self.run(self._send, apply_async)

    def _send(self, apply_async: Callable[[], T]) -> T:
        try:
            return apply_async()
        finally:
            drop_result_subscriptions(self.app)

    async def flush(self, seconds: float) -> None:
        """Wait for the jobs that were started, but no longer than this."""
        await asyncio.wait([asyncio.wrap_future(self.start(lambda: None))], timeout=seconds)
