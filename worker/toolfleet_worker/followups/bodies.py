"""Sends a batch's `then`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from celery import signature
from kombu.utils.json import loads

from toolfleet_broker.celery.app_settings import app_at
from toolfleet_broker.celery.signatures import CALL_TASK, SUBMIT_TASK
from toolfleet_broker.celery.transport import holding_back
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.ledger.followups import Then, ThenElsewhere
from toolfleet_broker.settings import Settings
from toolfleet_registry.execution.threads import run_in_thread
from toolfleet_worker.celery.tasks import PREFIX
from toolfleet_worker.celery.user_apps import AppThreads
from toolfleet_worker.followups.finished import FinishedBatch

FOLLOWS_HEADER = "toolfleet_follows"
"""On a call in a `then`: the id of the batch that it follows."""


def _tasks_of(canvas: Any) -> Iterator[dict[str, Any]]:
    """Not the signatures among a task's arguments, which it may send any number of times."""
    if isinstance(canvas, list):
        for each in canvas:
            yield from _tasks_of(each)
    elif canvas and canvas.get("subtask_type"):
        yield from _tasks_of([canvas["kwargs"].get(part) for part in ("tasks", "header", "body")])
    elif canvas:
        yield canvas


def name_calls(canvas: Any, prefix: str, follows: str | None = None) -> Any:
    """Gives the fleet's own tasks ids, so that each is known again if Redis forgets that it was sent."""
    for number, each in enumerate(_tasks_of(canvas)):
        if each["task"] in (CALL_TASK, SUBMIT_TASK) or each["task"].startswith(PREFIX):
            options = each["options"] = {"task_id": f"{prefix}{number}", **(each.get("options") or {})}
            if follows:
                options["headers"] = {**(options.get("headers") or {}), FOLLOWS_HEADER: follows}
    return canvas


async def messages_of(send: Callable[[], object]) -> list[tuple[str, str]]:
    """What `send` would publish on the fleet's Redis, so that a script can publish it exactly once."""
    with holding_back() as messages:
        await run_in_thread(send)
    return messages


async def send_body(settings: Settings, followup_id: str, then: Then, batch: FinishedBatch) -> None:
    head = batch.head
    # A batch that is sent again under its key has another id, but the same calls follow it.
    canvas = name_calls(loads(then.signature), f"{head.options.key_base or head.id}-then-", follows=head.id)
    body = signature(canvas, app=app_at(settings, then.app))
    messages = await messages_of(partial(body.apply_async, (batch.for_celery(),), serializer="json"))
    ledger = client_for(settings).ledger
    await ledger.messages.publish(head.id, followup_id, then.app.broker.get("db"), messages)


async def send_body_elsewhere(apps: AppThreads, then: ThenElsewhere, batch: FinishedBatch) -> None:
    thread = apps.named(then.app_name)
    body = signature(loads(then.signature), app=thread.app)
    await thread.send(partial(body.apply_async, (batch.for_celery(),)))
