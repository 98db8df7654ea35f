"""Starts the Celery worker: as this process's main program, or on a thread of a program that does more."""

import gc
import os
import resource
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery
from kombu.asynchronous import get_event_loop, set_event_loop

from toolfleet_registry.errors import ToolfleetError

_ALONE = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
_building = threading.Lock()


def run_worker(app: Celery, name: str | None = None) -> int:
    """Serve until a signal says stop. Returns the exit code."""
    app.conf.update(worker_hijack_root_logger=False, worker_redirect_stdouts=False)
    # Calls in flight may each hold a socket, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    hostname = name or f"toolfleet-{os.getpid()}@{socket.gethostname()}"
    worker = app.Worker(hostname=hostname, quiet=True, **_ALONE)
    # What is loaded by now stays, and calls leave few cycles: the collector has little to find.
    gc.freeze()
    gc.set_threshold(20_000)
    worker.start()
    return int(worker.exitcode or worker.toolfleet.error is not None)


@contextmanager
def worker_thread(app: Celery) -> Iterator[None]:
    """Serve on a thread for the length of the block. It takes over no signal and no logger."""
    app.conf.broker_transport_options["polling_interval"] = 0.1  # Celery notices a stop only between polls.
    with _building:
        # kombu keeps one event loop a process, and each worker needs its own.
        theirs = get_event_loop()
        set_event_loop(None)
        try:
            worker: Any = app.WorkController(
                hostname=f"local-{os.urandom(3).hex()}@{socket.gethostname()}", **_ALONE
            )
        finally:
            set_event_loop(theirs)
    ready, step = threading.Event(), worker.toolfleet
    worker.consumer.init_callback = lambda _: ready.set()

    def serve() -> None:
        app.set_current()
        try:
            worker.start()
        finally:
            ready.set()

    thread = threading.Thread(target=serve, name="toolfleet-worker", daemon=True)
    thread.start()
    try:
        ready.wait()
        if not thread.is_alive() or step.error:
            raise step.error or ToolfleetError("the local worker did not start")
        yield
    finally:
        step.tell(step.engine.quiet, 0)
        thread.join(10)
