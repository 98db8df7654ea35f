"""Celery's Redis transport and result backend, connected through `Address`.

So one URL serves for TLS, sockets and Sentinel alike, and Celery never holds a password it could log.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from queue import Empty
from typing import Any

import redis
from celery import Celery
from celery.backends.redis import RedisBackend
from kombu.transport import redis as kombu_redis
from kombu.utils.json import dumps

from toolfleet_broker.celery.internals import CHORD_SIZE_SUFFIX
from toolfleet_broker.redis.address import Address
from toolfleet_broker.redis.failures import Redirected
from toolfleet_broker.redis.following import RETRY_SECONDS
from toolfleet_broker.settings import Settings

_held_back: ContextVar[list[tuple[str, str]] | None] = ContextVar("toolfleet_held_back", default=None)


@contextmanager
def holding_back() -> Iterator[list[tuple[str, str]]]:
    """Collect what Celery would publish, each message with its list's key, for a script to publish."""
    messages: list[tuple[str, str]] = []
    token = _held_back.set(messages)
    try:
        yield messages
    finally:
        _held_back.reset(token)


class Channel(kombu_redis.Channel):  # type: ignore[misc]
    from_transport_options = (*kombu_redis.Channel.from_transport_options, "address", "db")
    address: Address
    db: int

    def _get_client(self) -> Any:
        # The stock constructor calls this once, when it has read the options and before it uses them.
        self.global_keyprefix: str = self.address.celery_prefix + self.global_keyprefix
        if self.address.clustered:
            self.fanout_patterns = False  # Only this transport is there, and it can do without PSUBSCRIBE.
        return super()._get_client()

    @property
    def supports_batch_publish(self) -> bool:
        # While a slot moves, part of a pipeline may be refused, and then all of it is sent again.
        return not self.address.clustered

    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        # The stock method reads the closed connection's URL, which ends a worker when Redis restarts.
        self.keyprefix_fanout: str = self.keyprefix_fanout.format(db=self.db)
        pool, channel = self.address.pool(self.db), self
        if asynchronous:

            class Connection(pool.connection_class):  # type: ignore[name-defined,misc]
                def disconnect(self, *args: Any, **kwargs: Any) -> None:
                    super().disconnect(*args, **kwargs)
                    if channel._registered:
                        channel._on_connection_disconnect(self)

            pool.connection_class = Connection
        return pool

    @contextmanager
    def conn_or_acquire(self, client: Any = None) -> Iterator[Any]:
        yield client or self._commands  # The stock method builds a client for every command.

    @cached_property
    def _commands(self) -> Any:
        return self._create_client()

    def _brpop_read(self, **options: Any) -> Any:
        try:
            return super()._brpop_read(**options)
        except Redirected:
            # Nothing was taken, and the next poll connects to the new primary.
            time.sleep(RETRY_SECONDS)
            raise Empty from None

    def _has_queue(self, queue: str, **_: Any) -> bool:
        return bool(self._size(queue))  # The stock method leaves out the keys' prefix.

    def _subscribe(self) -> None:
        """The stock method always uses PSUBSCRIBE, which some services refuse. Remote control needs none."""
        client = self.subclient
        self._in_listen = client.connection
        for topic in map(self._get_subscribe_topic, self.active_fanout_queues):
            (client.psubscribe if "*" in topic else client.subscribe)(topic)

    def _unsubscribe_from(self, queue: str) -> None:
        client, topic = self.subclient, self._get_subscribe_topic(queue)
        if client.connection and client.connection._sock:
            (client.punsubscribe if "*" in topic else client.unsubscribe)(topic)

    # A full Redis still takes held-back messages and broadcasts, so it must not stop a queue's declaration.

    def _size(self, queue: str) -> int:
        """The stock method uses a transaction, in which a full Redis refuses even reads."""
        lengths = self._commands.pipeline(transaction=False)
        for priority in self.priority_steps:
            lengths.llen(self._q_for_pri(queue, priority))
        return sum(lengths.execute())

    def _queue_bind(self, exchange: str, *binding: Any) -> None:
        if self.typeof(exchange).type == "fanout":
            with suppress(redis.exceptions.OutOfMemoryError):  # A broadcast needs only the subscription.
                super()._queue_bind(exchange, *binding)
        elif _held_back.get() is None:  # Otherwise the queue's consumer stores the binding.
            super()._queue_bind(exchange, *binding)

    def maybe_refresh_binding_expiry(self) -> None:
        with suppress(redis.exceptions.OutOfMemoryError):  # kombu 5.7 would log it every second.
            super().maybe_refresh_binding_expiry()

    def get_table(self, exchange: str) -> list[tuple[str, ...]]:
        unstored = () if _held_back.get() is None else self.state.exchanges.get(exchange, {}).get("table", ())
        return [*super().get_table(exchange), *unstored]

    def _put(self, queue: str, message: dict[str, Any], **kwargs: Any) -> None:
        if (held := _held_back.get()) is None:
            super()._put(queue, message, **kwargs)
        else:
            key = self._q_for_pri(queue, self._get_message_priority(message, reverse=False))
            held.append((self.global_keyprefix + key, dumps(message)))


class Transport(kombu_redis.Transport):  # type: ignore[misc]
    Channel = Channel


class Backend(RedisBackend):  # type: ignore[misc]
    @cached_property
    def _address(self) -> Address:
        address: Address = self.app.conf.result_backend_transport_options["address"]
        return address

    # The prefix is added late, so that making the backend does not need Redis.
    def _get_key_for(self, *parts: Any, **named: Any) -> bytes:
        key: bytes = super()._get_key_for(*parts, **named)
        return self._address.celery_prefix.encode() + key

    def _strip_prefix(self, key: str | bytes) -> Any:
        return super()._strip_prefix(self.key_t(key).removeprefix(self._address.celery_prefix.encode()))

    def _get_pool(self, **_: Any) -> redis.ConnectionPool:
        return self._address.pool(self.app.conf.result_backend_transport_options["db"])

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        # Celery before 5.7 would overwrite it with the size of a group that ends one of the header's chains.
        if not self.client.exists(self.get_key_for_group(group_id, CHORD_SIZE_SUFFIX)):
            super().set_chord_size(group_id, chord_size)

    def on_task_call(self, producer: Any, task_id: str) -> None:
        # A worker waits for nothing that it sends, so it need not subscribe to the result.
        if self.app.conf.get("toolfleet_waits", False):
            super().on_task_call(producer, task_id)


def connected_app(
    settings: Settings,
    broker: dict[str, Any] | None = None,
    backend: dict[str, Any] | None = None,
    **conf: Any,
) -> Celery:
    """A Celery app on the fleet's Redis. `broker` and `backend` are transport options, `db` among them."""
    address = Address.of(settings)
    own = {"address": address, "db": address.db}
    app = Celery("toolfleet", set_as_current=False, fixups=[])
    app.conf.update(
        # Named twice over, because CELERY_BROKER_URL in the environment would win over `broker_url`.
        broker_read_url="redis://toolfleet",
        broker_write_url="redis://toolfleet",
        broker_url="redis://toolfleet",
        broker_transport=f"{__name__}:Transport",
        broker_transport_options=own | (broker or {}),
        result_backend_transport_options=own | (backend or {}),
        result_backend_thread_safe=True,
        accept_content=["json"],
        **conf,
    )
    app.backend_cls = f"{__name__}:Backend"
    return app
