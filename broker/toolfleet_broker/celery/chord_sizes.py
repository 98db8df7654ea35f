"""Keeps a chord's size from eviction until a worker takes its calls, and with them the care of its keys.

Celery stores the size, with an expiry, just before it sends the header's last task. Nothing says which task
that is, so the expiry is taken off before each. That costs a round trip, and is done only where Redis evicts.
"""

from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from celery import Celery, signals
from redis import exceptions

from toolfleet_broker.celery.internals import CHORD_SIZE_SUFFIX

_APP_HEADER = "toolfleet_app"

_apps: WeakValueDictionary[int, Celery] = WeakValueDictionary()
_evicting: WeakKeyDictionary[Celery, bool] = WeakKeyDictionary()
_last_call: ContextVar[tuple[str, int] | None] = ContextVar("toolfleet_last_call", default=None)
"""Its group and its app. The user's own tasks may follow it in the header."""


def headers_that_keep_size(app: Celery) -> dict[str, int]:
    """For a call's signature. Celery's signal does not say which app is sending, so these do."""
    if id(app) not in _apps:
        _apps[id(app)] = app
        signals.before_task_publish.connect(_take_off_expiry)
    return {_APP_HEADER: id(app)}


def _take_off_expiry(headers: dict[str, Any], **_: Any) -> None:
    if not (group := headers.get("group")):
        return
    if _APP_HEADER in headers:
        _last_call.set((group, headers[_APP_HEADER]))
    last_group, app_id = _last_call.get() or ("", 0)
    if group == last_group and (app := _apps.get(app_id)) and _evicts(app):
        app.backend.client.persist(app.backend.get_key_for_group(group, CHORD_SIZE_SUFFIX))


def _evicts(app: Celery) -> bool:
    if app not in _evicting:
        try:
            _evicting[app] = app.backend.client.info("memory").get("maxmemory_policy") != "noeviction"
        except exceptions.ResponseError:
            _evicting[app] = True
    return _evicting[app]
