"""Completes the Celery task that brought a batch, as a worker of the sender's own app would.

Its result is stored, its links and its chain are sent, and so is its chord's body if it was the last of the
header. Scripts do the writing, so each happens once through any crash. An app that keeps its results
elsewhere is answered through its own backend instead, at least once.
"""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from celery import Celery, signature, states
from celery.app.task import Context
from celery.exceptions import ChordError
from celery.result import GroupResult
from kombu.utils.json import loads
from msgspec.structs import replace
from redis.exceptions import ResponseError

from toolfleet_broker.celery.app_settings import app_at
from toolfleet_broker.celery.internals import Part, decode_part, encode_part, encode_reply, encode_result
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.ledger.followups import AppSettings, Recipients, TaskAnswer, TaskRequest, is_resumed
from toolfleet_broker.ledger.messages import (
    Answer,
    Answered,
    Chord,
    ChordPart,
    ListKey,
    Place,
    Reply,
    TaskResult,
)
from toolfleet_broker.ledger.new_batch import digest
from toolfleet_broker.ledger.wire import Text
from toolfleet_broker.settings import DAY, Settings, ms
from toolfleet_worker.celery.user_apps import AppThreads
from toolfleet_worker.followups.bodies import messages_of, name_calls
from toolfleet_worker.followups.finished import FinishedBatch

_LONGEST_WITH_EXPIRY = 60
_LOST = (
    "Redis evicted or expired keys of this chord, so it can't complete. Its calls go on. Give "
    "Redis more memory, or the app result_expires=None"
)
_CARRIED_OUT = "This task was carried out, so do not send it again. Its result"
_REFUSED = "This task was refused, and no tool ran. The reason"
_WITHHELD = (
    "is stored beside its queue, since toolfleet could not be sure that this result backend is its sender's. "
    "To get results here, name the app in TOOLFLEET_CELERY_APPS on the fleet's workers"
)


def chord_of(
    settings: Settings, described: AppSettings, others: Recipients, group: str | None
) -> Chord | None:
    """The chord whose header is this group, if the fleet's Redis has its keys."""
    if not group or others.app_names:
        return None
    expires, own_db = described.chord_expires, client_for(settings).ledger.address.db
    return Chord(
        key=app_at(settings, described).backend.get_key_for_group(group).decode(),
        db=described.backend.get("db", own_db),
        own_db=own_db,
        every=ms(min((expires or DAY) / 3, _LONGEST_WITH_EXPIRY)),
        expires=math.ceil(expires or 0),
        ordered=described.backend.get("result_chord_ordered", True),
    )


async def answer_task(
    settings: Settings, apps: AppThreads, followup_id: str, task: TaskAnswer, batch: FinishedBatch
) -> None:
    app, ledger = app_at(settings, task.app), client_for(settings).ledger
    request = msgspec.json.decode(task.request, type=TaskRequest)
    if task.failure is None:
        results = batch.for_celery()
        ending = Part(request.id, states.SUCCESS, results[0] if task.single else results)
    else:
        ending = _failure(app, request.id, task.failure)
    answer = Answer(batch.head.id, followup_id, ledger.address.db)
    is_first_run = not is_resumed(followup_id)
    if is_first_run and not request.ignore_result:
        answer.result, answer.reply = _results(settings, task, request, ending)
    if chord := chord_of(settings, task.app, task.others, request.chord_group):
        score: Any = "+inf" if request.group_index is None else request.group_index
        answer.part = ChordPart(chord, Text(encode_part(ending)), score)
    answered = await ledger.messages.answer(answer)
    ends_chord = answered.header or answered.is_lost
    has_links = is_first_run and (request.chain or request.callbacks or (task.failure and request.errbacks))
    if task.others.app_names:
        for position, thread in enumerate(map(apps.named, task.others.app_names)):
            await thread.send(
                partial(_answer_through, thread.app, loads(task.request), ending, position == 0)
            )
    elif ends_chord or has_links:
        if has_links and request.chain:
            await _show_chain_to_others(settings, task, ending)
        linked = ending if is_first_run else None
        messages = await messages_of(lambda: _continue(app, loads(task.request), linked, answered))
        await ledger.messages.publish(
            batch.head.id, followup_id, task.app.broker.get("db"), messages, chord if ends_chord else None
        )


def _failure(app: Celery, task_id: str, why: str) -> Part:
    return Part(task_id, states.FAILURE, app.backend.prepare_exception(ValueError(why)))


def _notice(settings: Settings, task: TaskAnswer, task_id: str) -> Part:
    """It tells nothing of the calls, and keeps a sender who looks there from waiting for good."""
    what = _CARRIED_OUT if task.failure is None else _REFUSED
    return _failure(app_at(settings, task.app), task_id, f"{what} {_WITHHELD}")


def _results(
    settings: Settings, task: TaskAnswer, request: TaskRequest, ending: Part
) -> tuple[TaskResult, Reply | None]:
    own_db, text = client_for(settings).ledger.address.db, encode_result(request, ending.state, ending.value)

    def place(options: dict[str, Any], notice: Text | None = None) -> Place:
        key = app_at(settings, AppSettings(backend=options)).backend.get_key_for_task(request.id)
        return Place(key.decode(), options.get("db", own_db), notice)

    places = [place(options) for options in (task.app.backend, *task.others.backends)]
    if task.others.guesses:
        notice = Text(encode_result(request, states.FAILURE, _notice(settings, task, request.id).value))
        places += [place(options, notice) for options in task.others.guesses]
    result = TaskResult(request.id, places, Text(text), int(task.app.expires or 0))
    if not task.others.by_reply:
        return result, None
    broker = task.app.broker
    replies = ListKey(f"{broker.get('global_keyprefix', '')}{request.reply_to}", broker.get("db", own_db))
    return result, Reply(replies, Text(encode_reply(request, text)), task.failure is not None)


async def _show_chain_to_others(settings: Settings, task: TaskAnswer, ending: Part) -> None:
    """Celery writes to the backend as a chain fails, or goes on to a chord. No message is sent here."""
    blank = ending._replace(value=None) if task.failure is None else _notice(settings, task, ending.task_id)
    for backends, shown in ((task.others.backends, ending), (task.others.guesses, blank)):
        for options in backends:
            app = app_at(settings, replace(task.app, backend=options))
            request = Context(loads(task.request), chord=None, delivery_info={})
            with suppress(ResponseError):  # An ACL may refuse what is only a guess.
                await messages_of(partial(_send_on, app, request, shown))


def _answer_through(app: Celery, stored_request: dict[str, Any], ending: Part, has_canvas: bool) -> None:
    request = Context(stored_request, delivery_info={})
    if not has_canvas:
        request.update(chord=None, chain=None, callbacks=None, errbacks=None)
    _send_on(app, request, ending)
    if ending.state == states.SUCCESS:
        app.backend.mark_as_done(request.id, ending.value, request=request)


def _send_on(app: Celery, request: Context, ending: Part, **options: Any) -> None:
    """Send the task's links and its chain, or tell them of its failure."""
    options |= {"parent_id": request.id, "root_id": request.root_id}
    if ending.state == states.FAILURE:
        error = ValueError(*ending.value["exc_message"])
        app.backend.mark_as_failure(request.id, error, request=request)
        return
    for callback in name_calls(request.callbacks or [], f"{digest(request.id)}-link-"):
        signature(callback, app=app).apply_async((ending.value,), **options)
    if request.chain:
        *later, following = request.chain
        signature(following, app=app).apply_async((ending.value,), chain=later, **options)


def _continue(app: Celery, stored_request: dict[str, Any], linked: Part | None, answered: Answered) -> None:
    """Send the task's links, if its ending is given as `linked`, and end its chord if it is the one to."""
    # The script has counted the task, so Celery is not shown its chord.
    request = Context(stored_request, chord=None, delivery_info={})
    if linked:
        _send_on(app, request, linked, serializer="json")
    if answered.header or answered.is_lost:
        body = signature(stored_request["chord"], app=app)
        try:
            if answered.header is None:
                raise ChordError(_LOST)
            parts = [decode_part(app.backend, each) for each in answered.header.items]
            values = [_value_of(app, part) for part in parts]
            if answered.is_nested:
                by_task = {part.task_id: part.value for part in parts}
                values = _nested_values(GroupResult.restore(request.group, app=app), by_task)
        except ChordError as failure:
            app.backend.chord_error_from_stack(body, failure)
        else:
            body.apply_async((values,), parent_id=request.id, root_id=request.root_id, serializer="json")


def _value_of(app: Celery, part: Part) -> Any:
    if part.state in states.PROPAGATE_STATES:
        raise ChordError(f"Dependency {part.task_id} raised {app.backend.exception_to_python(part.value)!r}")
    return part.value


def _nested_values(result: Any, by_task: dict[str, Any]) -> Any:
    """The header's values in the shape of its groups. Its tasks' own results may have expired by now."""
    if isinstance(result, GroupResult):
        return [_nested_values(each, by_task) for each in result.results]
    if result.id not in by_task:
        raise ChordError(f"Celery counted this chord as complete before task {result.id} had ended")
    return by_task[result.id]
