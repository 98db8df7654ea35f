"""What Celery does as a pool's process starts and ends."""

import os
import sys

from celery import Celery, signals


def announce_start(app: Celery) -> None:
    app.loader.init_worker_process()
    signals.worker_process_init.send(sender=None)


def announce_exit(code: int) -> None:
    signals.worker_process_shutdown.send(sender=None, pid=os.getpid(), exitcode=code)
    # A forked process runs no exit handlers, which is where these two would send what they still hold.
    if sentry := sys.modules.get("sentry_sdk"):
        sentry.flush()
    if trace := sys.modules.get("opentelemetry.trace"):
        getattr(trace.get_tracer_provider(), "force_flush", lambda _: None)(5000)
