"""`Fleet`: `AsyncFleet`'s methods, run to completion on one background loop a process."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from toolfleet_broker.client.approvals import AsyncApprovals
from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.submission import BatchOptions

P = ParamSpec("P")
R = TypeVar("R")


class _Background:
    def __init__(self) -> None:
        self._inherited: list[object] = []
        self.loop: asyncio.AbstractEventLoop | None = None
        self.reset()

    def reset(self) -> None:
        self._inherited.append(self.loop)  # Closing a parent's loop after a fork would disturb the parent.
        self.loop = None
        self._lock = threading.Lock()

    def start(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.loop is None:
                self.loop = asyncio.new_event_loop()
                self.thread = threading.Thread(
                    target=self.loop.run_forever, name="toolfleet-client", daemon=True
                )
                self.thread.start()
            return self.loop


_background = _Background()
os.register_at_fork(after_in_child=_background.reset)


def wait_for(work: Coroutine[Any, Any, R]) -> R:
    """Run a coroutine on the background loop, with this thread's context variables."""
    loop = _background.loop or _background.start()
    finished = threading.Lock()
    finished.acquire()
    tasks: list[asyncio.Task[R]] = []

    def start() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(lambda _: finished.release())

    loop.call_soon_threadsafe(start)
    try:
        finished.acquire()
    except BaseException:  # Ctrl-C ends the wait, not the batch.
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        finished.acquire(timeout=1)
        raise
    return tasks[0].result()


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return wait_for(method(self.aio, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[R, None]],
) -> Callable[Concatenate[Any, P], Generator[R, None, None]]:
    @wraps(method)
    def iterate(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[R, None, None]:
        source, pid = method(self.aio, *args, **kwargs), os.getpid()
        try:
            while True:
                yield wait_for(source.__anext__())
        except StopAsyncIteration:
            return
        finally:
            _close(source, pid)

    return iterate


def _close(source: AsyncGenerator[Any, None], pid: int) -> None:
    # The collector may finalise an iterator anywhere: on the loop's own thread, in a fork, or at exit.
    if os.getpid() != pid or _background.loop is None or not threading.main_thread().is_alive():
        return
    if threading.current_thread() is _background.thread:
        asyncio.run_coroutine_threadsafe(source.aclose(), _background.loop)
    else:
        wait_for(source.aclose())


class Batch:
    """A handle on a batch. It holds nothing, so any process can make one from the id."""

    def __init__(self, aio: AsyncBatch) -> None:
        self.aio = aio
        self.id = aio.id

    def __repr__(self) -> str:
        return repr(self.aio)

    wait = _blocking(AsyncBatch.wait)
    status = _blocking(AsyncBatch.status)
    cancel = _blocking(AsyncBatch.cancel)
    as_completed = _iterating(AsyncBatch.as_completed)


class Approvals:
    """`fleet.approvals`."""

    def __init__(self, fleet: AsyncFleet) -> None:
        self.aio = AsyncApprovals(fleet.settings, desk=self)

    pending = _blocking(AsyncApprovals.pending)
    history = _blocking(AsyncApprovals.history)
    count = _blocking(AsyncApprovals.count)
    get = _blocking(AsyncApprovals.get)
    approve = _blocking(AsyncApprovals.approve)
    deny = _blocking(AsyncApprovals.deny)
    consume = _iterating(AsyncApprovals.consume)


class Fleet:
    """A producer's handle on a fleet, safe across threads and after a fork. `aio` is its `AsyncFleet`."""

    def __init__(self, url: str | None = None, **settings: Any) -> None:
        self.aio = AsyncFleet(url, **settings)
        self.settings = self.aio.settings
        self.approvals = Approvals(self.aio)
        self.signature = self.aio.signature

    def __repr__(self) -> str:
        return f"<Fleet {self.aio.address} {self.settings.namespace}>"

    run = _blocking(AsyncFleet.run)
    tools = _blocking(AsyncFleet.tools)
    status = _blocking(AsyncFleet.status)
    forget_tool = _blocking(AsyncFleet.forget_tool)
    close = _blocking(AsyncFleet.close)

    def submit(self, calls: Any, **options: Unpack[BatchOptions]) -> Batch:
        """Store a batch and return at once. From here on, every call gets a result."""
        return Batch(wait_for(self.aio.submit(calls, **options)))

    def batch(self, id: str) -> Batch:
        """A handle on a batch that any process submitted."""
        return Batch(self.aio.batch(id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
