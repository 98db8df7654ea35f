"""Completes the Celery task that brought a batch, as a worker of the sender's own app would.

Its result is stored, its links and its chain are sent, and so is its chord's body if it was the last of the
header. Scripts do the writing, so each happens once through any crash.
"""

from typing import Any

import msgspec
from celery import Celery, signature, states
from celery.app.task import Context
from celery.exceptions import ChordError
from celery.result import GroupResult
from kombu.utils.json import loads

from toolfleet_broker.celery.app_settings import app_at
from toolfleet_broker.celery.internals import Part, decode_part, encode_part, encode_result
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.ledger.followups import AppSettings, TaskAnswer, TaskRequest
from toolfleet_broker.ledger.messages import Answer, Answered, Chord, ChordPart, TaskResult
from toolfleet_broker.ledger.wire import Text
from toolfleet_broker.settings import DAY, Settings, ms
from toolfleet_worker.followups.bodies import messages_of
from toolfleet_worker.followups.finished import FinishedBatch

_LONGEST_WITH_EXPIRY = 60


def chord_of(settings: Settings, described: AppSettings, request: TaskRequest) -> Chord | None:
    """The chord in whose header the task is."""
    if not (request.chord and request.group):
        return None
    expires, own_db = described.chord_expires, client_for(settings).ledger.address.db
    return Chord(
        key=app_at(settings, described).backend.get_key_for_group(request.group).decode(),
        db=described.backend.get("db", own_db),
        own_db=own_db,
        every=ms(min((expires or DAY) / 3, _LONGEST_WITH_EXPIRY)),
        # Others of its tasks may still be in the fleet's queue.
        expires=int(max(expires, DAY)) if expires else 0,
        ordered=described.backend.get("result_chord_ordered", True),
    )


async def answer_task(settings: Settings, followup_id: str, task: TaskAnswer, batch: FinishedBatch) -> None:
    app, ledger = app_at(settings, task.app), client_for(settings).ledger
    request = msgspec.json.decode(task.request, type=TaskRequest)
    if task.failure is None:
        results = batch.for_celery()
        ending = Part(request.id, states.SUCCESS, results[0] if task.single else results)
    else:
        ending = Part(request.id, states.FAILURE, app.backend.prepare_exception(ValueError(task.failure)))
    result = part = None
    if not request.ignore_result:
        key = app.backend.get_key_for_task(request.id).decode()
        text = Text(encode_result(request, ending.state, ending.value))
        result = TaskResult(request.id, key, text, int(task.app.expires or 0))
    if chord := chord_of(settings, task.app, request):
        score: Any = "+inf" if request.group_index is None else request.group_index
        part = ChordPart(chord, Text(encode_part(ending)), score)
    own_db = ledger.address.db
    answered = await ledger.messages.answer(
        Answer(batch.head.id, followup_id, task.app.backend.get("db", own_db), own_db, result, part)
    )
    if answered.header or request.chain or request.callbacks or (task.failure and request.errbacks):
        messages = await messages_of(lambda: _continue(app, loads(task.request), ending, answered))
        completed = chord if answered.header else None
        await ledger.messages.publish(
            batch.head.id, followup_id, task.app.broker.get("db"), messages, completed
        )


def _continue(app: Celery, stored_request: dict[str, Any], ending: Part, answered: Answered) -> None:
    # The script has counted the task, so Celery is not shown its chord.
    request = Context(stored_request, chord=None, delivery_info={})
    lineage = {"parent_id": request.id, "root_id": request.root_id, "serializer": "json"}
    if ending.state == states.FAILURE:
        error = app.backend.exception_to_python(ending.value)
        app.backend.mark_as_failure(request.id, error, request=request)
    else:
        for callback in request.callbacks or ():
            signature(callback, app=app).apply_async((ending.value,), **lineage)
        if request.chain:
            *later, following = request.chain
            signature(following, app=app).apply_async((ending.value,), chain=later, **lineage)
    if answered.header:
        body = signature(stored_request["chord"], app=app)
        try:
            values = [_value_of(app, decode_part(app.backend, each)) for each in answered.header.items]
            if answered.is_nested:
                values = _nested_values(app, GroupResult.restore(request.group, app=app))
        except ChordError as failure:
            app.backend.chord_error_from_stack(body, failure)
        else:
            body.apply_async((values,), **lineage)


def _value_of(app: Celery, part: Part) -> Any:
    if part.state in states.PROPAGATE_STATES:
        raise ChordError(f"Dependency {part.task_id} raised {app.backend.exception_to_python(part.value)!r}")
    return part.value


def _nested_values(app: Celery, result: Any) -> Any:
    """The header's values in the shape of its groups. Each was stored before it was counted."""
    if isinstance(result, GroupResult):
        return [_nested_values(app, each) for each in result.results]
    stored = app.backend.get_task_meta(result.id, cache=False)
    return _value_of(app, Part(result.id, stored["status"], stored["result"]))
