"""Closes a process's connections to a primary that the sentinels have replaced.

In a planned failover the old primary goes on answering, and taking writes that will be dropped, for about ten
seconds. Nothing on the connection shows that, so a thread listens to a sentinel. A Cluster redirects at once.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol
from weakref import WeakSet

from redis import exceptions

from toolfleet_broker.redis.url import Node

_QUIET_SECONDS = 10.0
"""Between checks while no sentinel announces anything, in case the one listened to is cut off."""
_UNSETTLED_SECONDS = 1.0


class Watched(Protocol):
    def leave_unless_at(self, primary: Node) -> None:
        """Make the connection fail as if its server had closed it. It is called on another thread."""


class FailoverWatch:
    """Its thread runs while a watched connection exists. `to_sentinel` makes an unopened connection."""

    def __init__(self, find_primary: Callable[[], Node | None], to_sentinel: Callable[[], Any]) -> None:
        self._find_primary, self._to_sentinel = find_primary, to_sentinel
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # The parent's sockets are the parent's to close.

    def _reset(self) -> None:
        self._connections: WeakSet[Watched] = WeakSet()
        self._lock = threading.Lock()
        self._is_running = False

    def add(self, connection: Watched) -> None:
        with self._lock:
            self._connections.add(connection)
            was_running, self._is_running = self._is_running, True
        if not was_running:
            threading.Thread(target=self._run, name="toolfleet-failover", daemon=True).start()

    def _run(self) -> None:
        is_quiet = True
        while self._is_needed():
            sentinel = self._to_sentinel()
            try:
                # It listens before it checks, so that no announcement falls between the two.
                sentinel.send_command("SUBSCRIBE", "+promoted-slave", "+switch-master")
                sentinel.read_response(), sentinel.read_response()
                self._check()
                # After a failover, a connection that was just opening may still have gone to the old primary.
                is_quiet = not sentinel.can_read(_QUIET_SECONDS if is_quiet else _UNSETTLED_SECONDS)
            except (exceptions.RedisError, OSError):
                self._check()
                time.sleep(_UNSETTLED_SECONDS)
            finally:
                sentinel.disconnect()

    def _is_needed(self) -> bool:
        with self._lock:
            self._is_running = bool(self._connections)
            return self._is_running

    def _check(self) -> None:
        with self._lock:
            connections = list(self._connections)
        with suppress(exceptions.RedisError):
            if primary := self._find_primary():
                for connection in connections:
                    connection.leave_unless_at(primary)
