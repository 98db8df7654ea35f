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


async def close_async_connections() -> None:
    """Close the connections of the one thread in which Django runs every `async def`'s queries."""
    if is_in_use() and (asgiref := sys.modules.get("asgiref.sync")):
        await asgiref.sync_to_async(close_connections)()


def close_before_fork() -> None:
    """Close what was opened at import, so that no two processes share a socket."""
    if is_in_use():
        for connection in sys.modules["django.db"].connections.all(initialized_only=True):
            connection.close()
            if getattr(connection, "pool", None):
                connection.close_pool()
