"""What toolfleet knows of Celery's apps and result backends beyond their documentation.

tests/broker/test_celery_internals.py holds each against the installed Celery. The keys of a chord are in
ledger/scripts/lib/chord_keys.lua.
"""

from base64 import b64encode
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import uuid4

from celery import Celery, states
from celery.backends.redis import RedisBackend
from celery.local import Proxy

from toolfleet_broker.ledger.followups import TaskRequest
from toolfleet_broker.ledger.records import encode

RESULT_KEY_PREFIX = "celery-task-meta-"
CHORD_SIZE_SUFFIX = ".s"


class Part(NamedTuple):
    """How one task of a chord's header ended. A failure's `value` is its exception, as JSON."""

    task_id: str
    state: str
    value: Any


def unwrapped(app: Any) -> Celery:
    """The app itself, where this is `current_app` or another proxy."""
    return app._get_current_object() if isinstance(app, Proxy) else app


def encode_result(request: TaskRequest, state: str, value: Any) -> bytes:
    """What the backend stores, and publishes, under the task's key."""
    stored = {
        "status": state,
        "result": value,
        "traceback": None,
        "children": [],
        "date_done": datetime.now(UTC).isoformat(),
        "task_id": request.id,
    }
    lineage = {"group_id": request.group, "parent_id": request.parent_id}
    return encode(stored | {name: each for name, each in lineage.items() if each})


def encode_reply(request: TaskRequest, result: bytes) -> bytes:
    """The message in which the `rpc://` backend sends what `encode_result` gave."""
    properties = {
        "correlation_id": request.id,
        "delivery_info": {"exchange": "", "routing_key": request.reply_to},
        "delivery_tag": str(uuid4()),
        "body_encoding": "base64",
    }
    content = {"content-type": "application/json", "content-encoding": "utf-8"}
    return encode({"body": b64encode(result).decode(), "headers": {}, "properties": properties, **content})


def chord_size_key(group: str) -> str:
    """Without the backend's prefix."""
    return f"celery-taskset-meta-{group}{CHORD_SIZE_SUFFIX}"


def encode_part(part: Part) -> bytes:
    return encode([1, *part])


def decode_part(backend: Any, stored: bytes) -> Part:
    return Part(*backend.decode(stored)[1:])


def as_literal(value: Any) -> Any:
    """kombu reads an object of just these two keys as a type, and drops a message with an unknown one."""
    if isinstance(value, list):
        return [as_literal(item) for item in value]
    if not isinstance(value, dict):
        return value
    plain = {key: as_literal(item) for key, item in value.items()}
    return plain | {"__literal__": True} if plain.keys() == {"__type__", "__value__"} else plain


def read_finished(app: Celery, task_ids: Sequence[str]) -> list[dict[str, Any] | Exception | None]:
    """For each task: what is stored of it, None while it has not ended, or why it could not be read."""
    backend = app.backend
    if not isinstance(backend, RedisBackend):
        return [_if_finished(backend.get_task_meta, task_id) for task_id in task_ids]
    stored = backend.mget([backend.get_key_for_task(task_id) for task_id in task_ids])
    return [each and _if_finished(backend.decode_result, each) for each in stored]


def _if_finished(read: Callable[[Any], dict[str, Any]], given: Any) -> dict[str, Any] | Exception | None:
    try:
        found = read(given)
    except Exception as error:  # One result that can't be decoded must not hide the others.
        return error
    return found if found["status"] in states.READY_STATES else None


def drop_result_subscriptions(app: Celery) -> None:
    """The Redis backend subscribes to each task that it sends. Unread, the replies would pile up in Redis."""
    backend = app.backend
    # A backend that threads share may have others waiting on it, and they read the replies.
    if isinstance(backend, RedisBackend) and not app.conf.get("result_backend_thread_safe"):
        consumer = backend.result_consumer
        consumer.stop()
        consumer.subscribed_to.clear()
        consumer._pubsub = None
