"""Every use of a part of Celery that it does not document. tests/worker/test_celery.py guards each."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from celery import _state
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
