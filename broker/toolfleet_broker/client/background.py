"""Runs async methods to completion for sync callers, on one background loop a process."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from toolfleet_broker.client import native_threads
from toolfleet_registry.execution.threads import refuse_to_block_runner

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
                started = native_threads.signal()
                native_threads.start(partial(self._run, started), "toolfleet-client")
                started.acquire()
            assert self.loop is not None
            return self.loop

    def _run(self, started: native_threads.Signal) -> None:
        try:
            loop = self.loop = asyncio.new_event_loop()  # gevent ties it to the thread that makes it.
        finally:
            started.release()
        loop.run_forever()

    def is_current(self) -> bool:
        try:
            return asyncio.get_running_loop() is self.loop
        except RuntimeError:
            return False


_background = _Background()
os.register_at_fork(after_in_child=_background.reset)


def wait_for(work: Coroutine[Any, Any, R]) -> R:
    """Run a coroutine on the background loop, with this thread's context variables."""
    loop = _background.loop or _background.start()
    finished = native_threads.signal()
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


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    """An async method as a blocking method of an object whose `aio` has it."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return wait_for(method(self.aio, *args, **kwargs))

    return call


def waiting(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    """Like `blocking`, for a method that waits for calls, which a blocked runner could never run."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        refuse_to_block_runner("AsyncFleet")
        return wait_for(method(self.aio, *args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[R, None]],
) -> Callable[Concatenate[Any, P], Generator[R, None, None]]:
    @wraps(method)
    def iterate(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[R, None, None]:
        refuse_to_block_runner("AsyncFleet")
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
    if _background.is_current():
        asyncio.run_coroutine_threadsafe(source.aclose(), _background.loop)
    else:
        wait_for(source.aclose())
