"""Runs blocking functions off the event loop.

The pool has no upper size, because a thread that outlives its timeout can't be stopped and must not
take a place from other calls. Threads wake one another in a chain: quick jobs are drained by one
thread, and a job that blocks lets the next thread take over.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

IDLE_SECONDS = 60

_Answer = tuple[Any, BaseException | None]
_Job = tuple[Callable[[], Any], contextvars.Context, "asyncio.Future[_Answer]"]


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.jobs: deque[_Job] = deque()
        self.idle: list[threading.Lock] = []
        self.waking = False
        self.answers: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[_Answer], _Answer]]] = {}

    def submit(self, job: _Job) -> None:
        self.jobs.append(job)
        if not self.waking:
            self.waking = True
            self.wake()

    def wake(self) -> None:
        with self.lock:
            if self.idle:
                self.idle.pop().release()
                return
        try:
            threading.Thread(target=self.work, name="toolfleet-tool", daemon=True).start()
        except RuntimeError as error:
            self.waking = False
            with suppress(IndexError):
                while True:
                    self.answer(self.jobs.popleft()[2], (None, error))

    def work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            self.waking = False
            while self.run_next():
                pass
            with self.lock:
                self.idle.append(bell)
            if not bell.acquire(timeout=IDLE_SECONDS):
                with self.lock:
                    if not bell.acquire(blocking=False):
                        self.idle.remove(bell)
                        return

    def run_next(self) -> bool:
        try:
            function, context, future = self.jobs.popleft()
        except IndexError:
            return False
        if self.jobs and not self.waking:
            self.waking = True
            self.wake()
        if not future.cancelled():
            try:
                self.answer(future, (context.run(function), None))
            except BaseException as error:
                self.answer(future, (None, error))
        return True

    def answer(self, future: "asyncio.Future[_Answer]", answer: _Answer) -> None:
        loop = future.get_loop()
        with self.lock:
            ready = self.answers.setdefault(loop, [])
            ready.append((future, answer))
            if len(ready) > 1:
                return
        try:
            loop.call_soon_threadsafe(self.deliver, loop)
        except RuntimeError:  # The loop closed while the job ran.
            self.answers.pop(loop, None)

    def deliver(self, loop: asyncio.AbstractEventLoop) -> None:
        with self.lock:
            ready = self.answers.pop(loop)
        for future, answer in ready:
            if not future.done():
                future.set_result(answer)


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.reset)


async def run_in_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` in a thread, with this task's context variables."""
    future: asyncio.Future[_Answer] = asyncio.get_running_loop().create_future()
    _pool.submit((partial(function, *args, **kwargs), contextvars.copy_context(), future))
    value, error = await future
    if error is not None:
        raise error
    return value


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling `function`, or a callable object, gives a coroutine."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_either(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's sync or async function without blocking the loop."""
    if is_async(function):
        return await function(*args, **kwargs)
    value = await run_in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value
