"""Where a user's Celery app keeps its queues and results, so that a worker can reach it without its code."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import redis
from celery import Celery
from celery.backends.base import DisabledBackend
from celery.backends.redis import RedisBackend
from kombu.transport.redis import Channel

from toolfleet_broker.celery.transport import connected_app
from toolfleet_broker.ledger.followups import AppSettings
from toolfleet_broker.ledger.messages import Source
from toolfleet_broker.redis.address import Address
from toolfleet_broker.settings import Settings

_KEY_OPTIONS = ("global_keyprefix", "sep", "priority_steps", "result_chord_ordered")


class Description(msgspec.Struct, frozen=True):
    """What the fleet can do with an app. Each problem is worded to follow the app's name."""

    settings: AppSettings
    is_elsewhere: bool = False
    """Whether its broker is another than the fleet's Redis. Nothing more is known of it then."""
    message_problem: str | None = None
    """Why it can't exchange messages with the fleet."""
    result_problem: str | None = None
    """Why a worker can't store results for it."""
    has_results_elsewhere: bool = False
    """Whether its result backend is another than the fleet's Redis."""


_described: WeakKeyDictionary[Celery, dict[tuple[Settings, int], Description]] = WeakKeyDictionary()


def known_description(settings: Settings, app: Celery) -> Description | None:
    return _described.get(app, {}).get((settings, len(app.tasks)))


def describe(settings: Settings, app: Celery) -> Description:
    """The first time, this blocks to ask Redis."""
    if (description := known_description(settings, app)) is None:
        description = _describe(settings, app)
        _described.setdefault(app, {})[settings, len(app.tasks)] = description
    return description


def _describe(settings: Settings, app: Celery) -> Description:
    conf = app.conf
    if (broker := _broker_keys(settings, app)) is None:
        return Description(AppSettings(), is_elsewhere=True)
    routed = conf.task_routes if isinstance(conf.task_routes, Mapping) else {}
    names = sorted({*app.tasks, *(name for name in routed if isinstance(name, str))})
    routes = {name: queue for name in names if (queue := _queue(app, name)) != conf.task_default_queue}
    described, problem = AppSettings(broker, queue=conf.task_default_queue, routes=routes), None
    backend = app.backend
    keys = _backend_keys(settings, app)
    if keys is not None and conf.result_serializer == "json":
        # Celery 5.7 gave chords an expiry of their own.
        chord_expires = getattr(backend, "chord_expires", backend.expires)
        described = msgspec.structs.replace(
            described, backend=keys, expires=backend.expires, chord_expires=chord_expires
        )
    elif not isinstance(backend, DisabledBackend):
        problem = f"must keep its results, as JSON, on the fleet's Redis, {Address.of(settings)}"
    return Description(
        described,
        message_problem=_message_problem(conf),
        result_problem=problem,
        has_results_elsewhere=problem is not None and keys is None,
    )


def _message_problem(conf: Any) -> str | None:
    if not {"json", "application/json"} & set(conf.accept_content):
        return "must have 'json' in its accept_content, since only JSON crosses the fleet's Redis"
    if conf.task_protocol != 2:
        return "must use task_protocol=2, which is Celery's default"
    return None


def _broker_keys(settings: Settings, app: Celery) -> dict[str, Any] | None:
    if not app.conf.broker_write_url:
        return {}
    with app.connection_for_write() as connection:
        if connection.transport.driver_type != "redis":
            return None
        return _key_names(settings, connection.default_channel.pool, app.conf.broker_transport_options)


def _backend_keys(settings: Settings, app: Celery) -> dict[str, Any] | None:
    if not isinstance(app.backend, RedisBackend):
        return None
    return _key_names(settings, app.backend.client.connection_pool, app.conf.result_backend_transport_options)


def _key_names(
    settings: Settings, pool: redis.ConnectionPool, options: Mapping[str, Any]
) -> dict[str, Any] | None:
    """None if the pool leads to another server than the fleet's."""
    address = Address.of(settings)
    if address.clustered and "address" not in options:
        return None  # Only toolfleet's own transport keeps its keys in the fleet's slot.
    # Host names can't tell whether two URLs name one server. A subscription, seen from the other, can.
    with redis.Redis.from_pool(address.pool()) as ours, ours.pubsub() as subscription:
        channel = f"{settings.namespace}:probe:{id(subscription)}"
        subscription.subscribe(channel)
        subscription.get_message(timeout=settings.connect_timeout)
        if not redis.Redis(connection_pool=pool).publish(channel, ""):
            return None
    names = {name: options[name] for name in _KEY_OPTIONS if name in options}
    if "priority_steps" in names:
        names["priority_steps"] = list(names["priority_steps"])
    db = int(pool.connection_kwargs.get("db", 0))
    return names if db == address.db else names | {"db": db}


def _queue(app: Celery, name: str) -> str:
    queue = getattr(app.tasks.get(name), "queue", None)
    try:
        return str(app.amqp.router.route({"queue": queue} if queue else {}, name, (), {})["queue"].name)
    except Exception:  # A router that needs the task's arguments.
        return str(app.conf.task_default_queue)


def with_routes_for(described: AppSettings, app: Celery, signature: Any) -> AppSettings:
    """Add routes for the tasks that `signature` names and the app does not define."""
    names = {each["task"] for each in signatures_in(signature)} - app.tasks.keys()
    return msgspec.structs.replace(
        described, routes=described.routes | {name: _queue(app, name) for name in sorted(names)}
    )


def signatures_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every signature at any depth, the outermost first."""
    if isinstance(value, dict):
        if isinstance(value.get("task"), str) and "options" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from signatures_in(item)


def chord_groups_in(value: Any) -> set[str]:
    """The group id of each chord's header that a signature in `value` is counted in."""
    options = (each["options"] for each in signatures_in(value))
    groups = (each.get("group_id") for each in options if isinstance(each, dict) and each.get("chord"))
    return {group for group in groups if isinstance(group, str)}


def source_of(settings: Settings, described: AppSettings) -> Source:
    """Where the app's messages for the fleet's queue land. It may block, as `Address.clustered` does."""
    options = app_at(settings, AppSettings(described.broker)).conf.broker_transport_options
    key = Address.of(settings).celery_prefix + options.get("global_keyprefix", "") + settings.namespace
    return Source(key, options.get("sep", Channel.sep), options["db"])


def app_at(settings: Settings, described: AppSettings, waits: bool = False) -> Celery:
    """An app that publishes and stores results as the described one does. Only with `waits` can it `get`."""
    return _app_at(settings, msgspec.json.encode(described), waits)


@lru_cache(maxsize=64)
def _app_at(settings: Settings, encoded: bytes, waits: bool) -> Celery:
    described = msgspec.json.decode(encoded, type=AppSettings)
    return connected_app(
        settings,
        described.broker,
        described.backend,
        task_default_queue=described.queue,
        task_routes={name: {"queue": queue} for name, queue in described.routes.items()},
        result_expires=described.expires,
        result_chord_expires=described.chord_expires,
        toolfleet_waits=waits,
    )
