"""Closes Django's database connections after a call, as Celery does after a task.

Django keeps one connection a thread, and never reopens one that the server dropped. Nothing here imports
Django: a program that has not loaded it pays one look-up.
"""

import logging
import sys

log = logging.getLogger("toolfleet.call")


def is_in_use() -> bool:
    return "django.db" in sys.modules and bool(sys.modules["django.conf"].settings.configured)


def close_connections() -> None:
    """Close this thread's connections. The next query opens a new one."""
    if is_in_use():
        try:
            sys.modules["django.db"].connections.close_all()
        except Exception:  # The tool has run, and its result must stand.
            log.exception("closing Django's connections failed")


async def close_broken_async_connections() -> None:
    """Django runs the queries of every `async def` in one thread. They share its connections, so a sound
    one must stay open."""
    await sys.modules["asgiref.sync"].sync_to_async(_close_broken_connections)()


def _close_broken_connections() -> None:
    for connection in sys.modules["django.db"].connections.all(initialized_only=True):
        if connection.errors_occurred:
            connection.close_if_unusable_or_obsolete()


def close_before_fork() -> None:
    """Close what was opened at import, so that no two processes share a socket."""
    if is_in_use():
        for connection in sys.modules["django.db"].connections.all(initialized_only=True):
            connection.close()
            if getattr(connection, "pool", None):
                connection.close_pool()
