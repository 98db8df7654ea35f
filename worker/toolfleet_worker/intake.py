"""The Celery tasks through which batches come in: `toolfleet.submit`, and a signature's `toolfleet.call`."""

import time
from typing import Any

import msgspec
from celery import Celery
from celery.exceptions import Ignore, Reject
from kombu.utils.json import dumps

from toolfleet_broker.blocking import wait_for
from toolfleet_broker.canvas import CALL_TASK, SUBMIT_TASK
from toolfleet_broker.client import client_for
from toolfleet_broker.errors import FleetFull, FleetUnavailable
from toolfleet_broker.fleet import AsyncFleet
from toolfleet_broker.homes import Home, app_at
from toolfleet_broker.records import encode
from toolfleet_broker.settings import Settings, ms
from toolfleet_broker.submission import Submission
from toolfleet_registry.calls import ToolCall

_REQUEST = (
    "id",
    "group",
    "group_index",
    "chord",
    "chain",
    "callbacks",
    "root_id",
    "parent_id",
    "ignore_result",
)
_CHORD_KEYS = ("", ".j", ".t", ".s", ".d")


def add_intake(app: Celery, settings: Settings) -> None:
    """Each task stores a batch and returns no result. The batch's end completes the task."""
    fleet = AsyncFleet(**msgspec.structs.asdict(settings))

    def submit(task: Any, calls: Any, options: dict[str, Any] | None = None, **named: Any) -> None:
        _accept(_store(fleet, task.request, calls, (options or {}) | named, Home()))

    def call(
        task: Any, call: list[Any], options: dict[str, Any], home: dict[str, Any], trace: Any = None
    ) -> None:
        _accept(_store_call(fleet, task.request, call, options, msgspec.convert(home, Home), trace))

    # Acknowledged once the ledger has the batch. The task's id is the batch's key, so a repeat is harmless.
    for name, body in ((SUBMIT_TASK, submit), (CALL_TASK, call)):
        app.task(name=name, bind=True, shared=False, lazy=False, acks_late=True)(body)


def _accept(storing: Any) -> None:
    try:
        wait_for(storing)
    except (FleetUnavailable, FleetFull) as error:
        time.sleep(0.25)
        raise Reject(error, requeue=True) from None
    raise Ignore


async def _store_call(
    fleet: AsyncFleet, request: Any, call: list[Any], options: Any, home: Home, trace: dict[str, str] | None
) -> None:
    call_id, name, arguments, problem = call
    read = (
        ToolCall(call_id, name, problem=problem)
        if problem
        else {"id": call_id, "name": name, "arguments": arguments}
    )
    try:
        await _store(fleet, request, [read], options, home, single=True, trace=trace)
    except ValueError as error:  # A failed task would cancel its chord's body, so this too is a result.
        await _store(fleet, request, [ToolCall(call_id, name, problem=str(error))], {}, home, single=True)


async def _store(
    fleet: AsyncFleet,
    request: Any,
    calls: Any,
    options: Any,
    home: Home,
    single: bool = False,
    trace: Any = None,
) -> None:
    if options.get("approver") == "interactive":
        raise ValueError("approver='interactive' needs a terminal; use 'pause'")
    batch = await fleet.prepare(calls, options | {"key": options.get("key") or f"Celery task {request.id}"})
    batch.options.trace = trace
    name = f"task-{request.id.encode().hex()}"
    recorded = dumps({field: getattr(request, field, None) for field in _REQUEST})
    errand = batch.follow_ups[name] = {"kind": "task", "request": recorded, "home": home, "single": single}
    batch.plan["reply"] = (name, encode(errand).decode())
    if request.chord and request.group:
        _keep_chord_alive(batch, request.group, home, fleet.address.db)
    await client_for(fleet.settings).submitter.submit(batch)


def _keep_chord_alive(batch: Submission, group: str, home: Home, db: int) -> None:
    backend = app_at(batch.settings, home).backend
    keys = [backend.get_key_for_group(group, suffix).decode() for suffix in _CHORD_KEYS]
    every = ms(min((home.chord_expires or 180) / 3, 60))
    batch.fields += (
        "alive",
        encode({"keys": keys, "every": every, "db": home.backend.get("db", db), "own_db": db}),
    )
