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

from toolfleet_broker.celery.transport import connected_app
from toolfleet_broker.redis.address import Address
from toolfleet_broker.settings import DAY, Settings

_KEY_OPTIONS = ("global_keyprefix", "sep", "priority_steps", "result_chord_ordered")
CHORD_SECONDS = 400 * DAY


class Home(msgspec.Struct, omit_defaults=True):
    """Key names and routes. Never an address or a password: the server is the fleet's."""

    broker: dict[str, Any] = {}
    backend: dict[str, Any] = {}
    queue: str = "celery"
    routes: dict[str, str] = {}
    expires: float | None = DAY
    chord_expires: float | None = DAY
    problem: str | None = None
    """Why a worker can't store results for this app."""


_homes: WeakKeyDictionary[Celery, dict[tuple[Settings, int], Home]] = WeakKeyDictionary()


def home_of(settings: Settings, app: Celery, signature: Any = None) -> Home:
    """Describe `app`, with routes for its own tasks and for those that `signature` names."""
    known, key = _homes.setdefault(app, {}), (settings, len(app.tasks))
    if key not in known:
        known[key] = _describe(settings, app)
    home = known[key]
    if named := {name: _queue(app, name) for name in _task_names(signature) if name not in app.tasks}:
        return msgspec.structs.replace(home, routes=home.routes | named)
    return home


def _describe(settings: Settings, app: Celery) -> Home:
    conf, home = app.conf, Home(queue=app.conf.task_default_queue)
    routes = conf.task_routes if isinstance(conf.task_routes, Mapping) else {}
    names = {*app.tasks, *(name for name in routes if isinstance(name, str))}
    home.routes = {name: queue for name in sorted(names) if (queue := _queue(app, name)) != home.queue}
    if conf.broker_write_url:
        with app.connection_for_write() as connection:
            if connection.transport.driver_type != "redis":
                raise ValueError(f"the Celery app {app.main!r} must use the fleet's Redis as its broker")
            home.broker = _key_names(settings, connection.default_channel.pool, conf.broker_transport_options)
    backend = app.backend
    if isinstance(backend, RedisBackend) and conf.result_serializer == "json":
        try:
            home.backend = _key_names(
                settings, backend.client.connection_pool, conf.result_backend_transport_options
            )
        except ValueError as error:
            home.problem = str(error)
        home.expires, home.chord_expires = backend.expires, backend.chord_expires
    elif not isinstance(backend, DisabledBackend):
        home.problem = f"the Celery app {app.main!r} must keep its results, as JSON, in the fleet's Redis"
    return home


def _key_names(settings: Settings, pool: redis.ConnectionPool, options: Mapping[str, Any]) -> dict[str, Any]:
    address = Address.of(settings)
    # Host names can't tell whether two URLs name one server. A subscription, seen from the other, can.
    with redis.Redis.from_pool(address.pool()) as ours, ours.pubsub() as probe:
        channel = f"{settings.namespace}:probe:{id(probe)}"
        probe.subscribe(channel)
        probe.get_message(timeout=settings.connect_timeout)
        if not redis.Redis(connection_pool=pool).publish(channel, ""):
            raise ValueError(
                f"the Celery app's broker and result backend must be on the fleet's Redis, {address}"
            )
    names = {name: options[name] for name in _KEY_OPTIONS if name in options}
    db = int(pool.connection_kwargs.get("db", 0))
    return names if db == address.db else names | {"db": db}


def _queue(app: Celery, name: str) -> str:
    queue = getattr(app.tasks.get(name), "queue", None)
    try:
        return str(app.amqp.router.route({"queue": queue} if queue else {}, name, (), {})["queue"].name)
    except Exception:  # A router that needs the task's arguments.
        return str(app.conf.task_default_queue)


def _task_names(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        if isinstance(value.get("task"), str) and "options" in value:
            yield value["task"]
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _task_names(item)


def app_at(settings: Settings, home: Home, waits: bool = False) -> Celery:
    """An app that publishes and stores results as the described one does."""
    return _app_at(settings, msgspec.json.encode(home), waits)


@lru_cache(maxsize=64)
def _app_at(settings: Settings, described: bytes, waits: bool) -> Celery:
    home = msgspec.json.decode(described, type=Home)
    return connected_app(
        settings,
        home.broker,
        home.backend,
        task_default_queue=home.queue,
        task_routes={name: {"queue": queue} for name, queue in home.routes.items()},
        result_expires=home.expires,
        # One call's result must not start the clock on a chord whose other calls wait for a person.
        result_chord_expires=CHORD_SECONDS,
        toolfleet_waits=waits,
        toolfleet_completes=not waits,
    )
