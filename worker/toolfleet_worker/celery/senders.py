"""Finds where the sender of a task expects its result. Only `fleet.signature` says so in the message."""

import logging
import time
from collections.abc import Sequence

from celery import Celery
from msgspec.structs import replace
from redis import exceptions

from toolfleet_broker.celery.app_settings import describe, source_of
from toolfleet_broker.celery.internals import RESULT_KEY_PREFIX
from toolfleet_broker.celery.signatures import ANNOUNCE_SECONDS
from toolfleet_broker.coalescing import Coalescer
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.followups import AppSettings
from toolfleet_broker.ledger.messages import Source, origin_of
from toolfleet_registry.execution.threads import run_in_thread
from toolfleet_worker.celery.task_messages import Task
from toolfleet_worker.celery.user_apps import load_apps

log = logging.getLogger("toolfleet.worker")


class Senders:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._sources: dict[str, Source | None] = {}
        self._by_origin: dict[str, AppSettings] = {}
        self._announce_at = 0.0
        self._prefixes = Coalescer(self._find_prefixes)

    async def announce_apps(self) -> None:
        """Tell the fleet of the apps that this worker has imported, if that is due."""
        if time.monotonic() < self._announce_at:
            return
        for name, app in load_apps(self._ledger.settings).items():
            if name not in self._sources:
                self._sources[name] = await self._learn(app)
            await self._ledger.messages.add_app(name, self._sources[name])
        self._announce_at = time.monotonic() + ANNOUNCE_SECONDS

    async def _learn(self, app: Celery) -> Source | None:
        """None for an app on another broker."""
        settings = self._ledger.settings
        try:
            description = await run_in_thread(describe, settings, app)
        except Exception as error:
            await self._ledger.messages.has_app(app.main)  # Raises if it is the fleet's Redis that is away.
            log.warning("the Celery app %r is out of reach: %s", app.main, type(error).__name__)
            return None
        if description.is_elsewhere:
            return None
        if description.result_problem:
            log.warning("to get results, the Celery app %r %s", app.main, description.result_problem)
        source = source_of(settings, description.settings)
        self._by_origin.setdefault(origin_of(source), description.settings)
        return source

    async def app_of(self, task: Task, origin: str) -> AppSettings:
        if task.app:
            return task.app
        app = self._by_origin.get(origin, AppSettings())
        if task.request.ignore_result or self._ledger.address.clustered:
            return app
        prefix = await self._prefixes.ask(task.request.id)
        return replace(app, backend=app.backend | {"global_keyprefix": prefix}) if prefix else app

    async def _find_prefixes(self, task_ids: Sequence[str]) -> list[str | None]:
        """A sender subscribes to its result's key before it sends, and so shows the prefix of its keys."""
        plain = [RESULT_KEY_PREFIX + task_id for task_id in task_ids]
        try:
            channels = await self._ledger.messages.find_subscriptions(plain, f"?*{RESULT_KEY_PREFIX}*")
        except exceptions.ResponseError:  # This server has no PUBSUB.
            channels = []
        parts = (channel.partition(RESULT_KEY_PREFIX) for channel in channels)
        prefixes = {task_id: prefix for prefix, _, task_id in parts}
        return [prefixes.get(task_id) for task_id in task_ids]
