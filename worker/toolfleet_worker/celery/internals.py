"""Every use of a part of Celery that it does not document. tests/worker/test_celery.py guards each."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from celery import _state
from celery.app import trace
from celery.worker import state
from celery.worker.consumer.control import Control

CONTROL_STEP = "celery.worker.consumer.control:Control"


def share_current_app() -> None:
    """Make the app that the user's project created the current one in every thread, as it is in this one.

    A `@shared_task` is sent through the current app, and Celery keeps that for each thread.
    """
    if (app := _state._tls.current_app) is not None:
        app.set_default()


def take_over_commands(
    consumer: Any, handlers: Mapping[str, Callable[..., Any]], answers: Callable[[str], bool]
) -> None:
    """Replace some of one worker's remote commands, and leave unanswered those that `answers` refuses."""
    node = next(step for step in consumer.blueprint.steps.values() if isinstance(step, Control)).box.node
    node.handlers = ChainMap(dict(handlers), node.handlers)
    handle = node.handle_message
    node.handle_message = lambda body, message=None: answers(body.get("method")) and handle(body, message)


def revoked_ids() -> Any:
    """Celery's bounded set of the task ids that were revoked lately."""
    return state.revoked


class _ContextStack:
    """Celery's `LocalStack`, for each context in place of each thread or greenlet.

    So a call's asyncio tasks and threads see its task too, and a push costs a fifth as much.
    """

    def __init__(self) -> None:
        self._items: ContextVar[tuple[Any, ...]] = ContextVar("toolfleet_celery_stack", default=())

    def push(self, item: Any) -> None:
        self._items.set((*self._items.get(), item))

    def pop(self) -> Any:
        items = self._items.get()
        self._items.set(items[:-1])
        return items[-1] if items else None

    @property
    def top(self) -> Any:
        items = self._items.get()
        return items[-1] if items else None

    @property
    def stack(self) -> list[Any]:
        return list(self._items.get())

    def __len__(self) -> int:
        return len(self._items.get())


def keep_requests_in_context(task: Any) -> None:
    """Before its tracer is built."""
    task.request_stack = _ContextStack()


def keep_tasks_in_context() -> None:
    """For a process that is wholly a runner. Celery's modules have each imported the one stack by name."""
    _state._task_stack.__class__ = _ContextStack
    _ContextStack.__init__(_state._task_stack)
    # The tracer describes each result for its log, which takes a quarter of its time even for None.
    describe = trace.saferepr
    trace.saferepr = lambda value, *options: "None" if value is None else describe(value, *options)
