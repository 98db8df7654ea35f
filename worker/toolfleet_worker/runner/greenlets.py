"""Runs sync code that wraps a coroutine, such as Celery's tracer, in an asyncio task.

The sync code runs in a greenlet. Where the coroutine would suspend, the greenlet switches back to the
asyncio task, which suspends in its place. Celery keeps `current_task` for each greenlet, so every call on
the loop sees its own.
"""

import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from toolfleet_worker.runner.shared_memory import NO_MARK, RunnerStatus

T = TypeVar("T")

_MOST_IDLE = 256


class _Returned:
    """Tells a function's value from what a coroutine suspends on."""

    __slots__ = ("value",)
    value: Any


class Greenlets:
    """Belongs to one thread. Greenlets are reused, because a new one costs as much as a call."""

    def __init__(self, status: RunnerStatus) -> None:
        self._status = status
        self._idle: list[greenlet] = []

    @types.coroutine
    def run(self, function: Callable[[], T], mark: int) -> Generator[Any, Any, T]:
        """Await `function`, which may call `wait_for`. While it has the loop, the status names `mark`."""
        worker = self._idle.pop() if self._idle else _new_greenlet()
        worker.gr_context = getcurrent().gr_context
        status = self._status
        message: Any = function
        while True:
            status.on_loop = mark
            try:
                suspended_on = worker.switch(message)
            finally:
                status.on_loop = NO_MARK
            if type(suspended_on) is _Returned:
                break
            try:
                message = yield suspended_on
            except BaseException as error:
                message = error
        value: T = suspended_on.value
        suspended_on.value = None
        if len(self._idle) < _MOST_IDLE:
            worker.gr_context = None
            self._idle.append(worker)
        else:
            worker.switch(None)
        return value


def _new_greenlet() -> greenlet:
    worker = greenlet(_serve)
    worker.switch()  # A greenlet keeps its first arguments alive, so those must not be a call.
    return worker


def _serve() -> None:
    returned, parent = _Returned(), getcurrent().parent
    assert parent is not None
    while function := parent.switch(returned):
        returned.value = function()
        del function


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to its end, from sync code under `Greenlets.run`."""
    try:
        suspended_on = coroutine.send(None)
        while True:
            # asyncio resumes a task with None, or with an exception to raise in it.
            error = _switch_to_parent(suspended_on)
            suspended_on = coroutine.send(None) if error is None else coroutine.throw(error)
    except StopIteration as end:
        value: T = end.value
        return value


def _switch_to_parent(value: object) -> Any:
    parent = getcurrent().parent
    assert parent is not None
    return parent.switch(value)
