"""Celery's task events, which Flower and `celery events` show."""

import ctypes
import logging
import threading
import time
import traceback
from collections import deque
from typing import Any

from celery import Celery

from toolfleet_registry.masking import mask_text, mask_urls

_MOST_WAITING = 50_000
_MOST_IN_A_MESSAGE = 500
_GATHER_SECONDS = 0.02
_LONGEST_TEXT = 1024

log = logging.getLogger("toolfleet.worker")


class TaskEvents:
    """Publishes from a thread of its own, so no call waits. Events that Redis can't take are dropped."""

    def __init__(self, app: Celery, hostname: str, switch: ctypes.c_bool) -> None:
        self._app, self._hostname = app, hostname
        self.switch = switch
        """Shared by the worker's processes, since `enable_events` reaches only the main one."""
        self._waiting: deque[tuple[str, dict[str, Any]]] = deque(maxlen=_MOST_WAITING)
        self._ready = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._publish, name="toolfleet-events", daemon=True)
        self._starting = threading.Lock()

    def started(self, request: dict[str, Any], arguments: str) -> None:
        task_id = request["id"]
        lineage = {"root_id": task_id, "parent_id": None, "retries": request["retries"]}
        self._send(
            "task-received", uuid=task_id, name=request["task"], args="()", kwargs=_cut(arguments), **lineage
        )
        self._send("task-started", uuid=task_id)

    def succeeded(self, task_id: str, result: str, seconds: float) -> None:
        self._send("task-succeeded", uuid=task_id, result=_cut(result), runtime=seconds)

    def failed(self, task_id: str, error: Exception, retried: bool, secrets: tuple[str, ...] = ()) -> None:
        trace = mask_urls(mask_text("".join(traceback.format_exception(error)), secrets))
        kind = "task-retried" if retried else "task-failed"
        self._send(kind, uuid=task_id, exception=_cut(repr(error)), traceback=trace[-8 * _LONGEST_TEXT :])

    def revoked(self, task_id: str, terminated: bool) -> None:
        self._send("task-revoked", uuid=task_id, terminated=terminated, signum=None, expired=False)

    def close(self) -> None:
        """Publish what is waiting, unless Redis is slow to take it."""
        self._closing = True
        self._ready.set()
        if self._thread.is_alive():
            self._thread.join(2)

    def _send(self, kind: str, **fields: Any) -> None:
        if not self.switch.value:
            return
        self._waiting.append((kind, {"timestamp": time.time(), **fields}))
        if not self._ready.is_set():
            self._ready.set()
            if self._starting.acquire(blocking=False):
                self._thread.start()

    def _publish(self) -> None:
        while True:
            try:
                with self._app.connection_for_write() as connection:
                    return self._publish_through(connection)
            except Exception as error:
                log.debug("dropped some of Celery's events: %s", error)
                if self._closing:
                    return None
                time.sleep(1)

    def _publish_through(self, connection: Any) -> None:
        dispatcher = self._app.events.Dispatcher(
            connection,
            hostname=self._hostname,
            buffer_while_offline=False,
            buffer_group=["task"],
            buffer_limit=_MOST_IN_A_MESSAGE,
        )
        while self._waiting or not self._closing:
            self._ready.wait()
            time.sleep(_GATHER_SECONDS)
            if not self._closing:
                self._ready.clear()
            while self._waiting:
                kind, fields = self._waiting.popleft()
                dispatcher.send(kind, **fields)
            dispatcher.flush()


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
