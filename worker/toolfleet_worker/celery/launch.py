"""Starts the Celery worker: as this process's main program, or on a thread of a program that does more."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import Celery
from kombu.asynchronous import get_event_loop, set_event_loop

from toolfleet_registry.errors import ToolfleetError

_ALONE = {"without_mingle": True, "without_gossip": True}
_HEARTBEAT_SECONDS = 5
_building = threading.Lock()


def run_worker(app: Celery, name: str | None = None, **options: Any) -> int:
    """Serve until a signal says stop, with these options of Celery's worker. Returns the exit code."""
    app.conf.update(worker_hijack_root_logger=False, worker_redirect_stdouts=False)
    hostname = name or f"toolfleet-{os.getpid()}@{socket.gethostname()}"
    worker = app.Worker(
        hostname=hostname, quiet=True, heartbeat_interval=_HEARTBEAT_SECONDS, **_ALONE, **options
    )
    worker.start()
    return int(worker.exitcode or worker.pool.supervisor.error is not None)


@contextmanager
def worker_thread(app: Celery) -> Iterator[None]:
    """Serve on a thread for the length of the block. It takes over no signal and no logger."""
    app.conf.toolfleet_in_process = True
    with _building:
        # kombu keeps one event loop a process, and each worker needs its own.
        theirs = get_event_loop()
        set_event_loop(None)
        try:
            worker: Any = app.WorkController(
                hostname=f"local-{os.urandom(3).hex()}@{socket.gethostname()}",
                without_heartbeat=True,
                **_ALONE,
            )
        finally:
            set_event_loop(theirs)
    ready, supervisor = threading.Event(), worker.pool.supervisor
    worker.consumer.init_callback = lambda _: ready.set()

    def serve() -> None:
        try:
            worker.start()
        finally:
            ready.set()

    thread = threading.Thread(target=serve, name="toolfleet-worker", daemon=True)
    thread.start()
    try:
        ready.wait()
        if not thread.is_alive() or supervisor.error:
            raise supervisor.error or ToolfleetError("the local worker did not start")
        yield
    finally:
        supervisor.shut_down(warm=False)
        thread.join(10)
