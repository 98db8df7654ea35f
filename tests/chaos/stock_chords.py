"""A user's Celery app that sends stock chords of tool calls. No worker takes their bodies."""

import random
import threading
from collections import defaultdict
from contextlib import suppress

import celery
import celery.backends.redis  # Now, since a fault in another thread looks into this module.
import kombu.exceptions
import redis

from tests.chaos.checker import read_bodies
from tests.chaos.load import Sent
from toolfleet import FleetFull, FleetUnavailable, ToolResult

_QUEUE = "chord-bodies"
_OUTAGES = (kombu.exceptions.OperationalError, redis.RedisError, FleetUnavailable, FleetFull, RuntimeError)
"""With the last, Celery asks for a new app after its backend was away."""


class StockChords:
    def __init__(self, rig, seed):
        self.sent, self.accepted = [], set()
        self._rig, self._random, self._stopped = rig, random.Random(seed), threading.Event()
        self._thread = threading.Thread(target=self._send_until_stopped, daemon=True)

    def start(self):
        self._thread.start()

    def stop(self):
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def _send_until_stopped(self):
        while not self._stopped.is_set():
            # Celery sends a header one message at a time, so an outage can leave it half sent.
            with suppress(*_OUTAGES), self._new_app() as app:
                while not self._stopped.wait(0.2):
                    self._send(app)

    def _new_app(self):
        url = self._rig.redis.url
        app = celery.Celery("user", broker=url, backend=url, set_as_current=False)
        app.conf.task_default_queue = _QUEUE
        app.conf.result_backend_transport_options = {"retry_policy": {"max_retries": 0}}
        return app

    def _send(self, app):
        rig, pick = self._rig, self._random
        names = pick.choices(("once", "again", "flaky", "blocking", "broken"), k=pick.randint(1, 5))
        calls = [rig.load.call(name, seconds=pick.choice((0, 0.1))) for name in names]
        self.sent.append(sent := Sent(f"chord{len(self.sent)}", calls, {}))
        header = [rig.fleet.signature(call, app=app) for call in calls]
        try:
            celery.chord(header, app.signature("body", [sent.key]), app=app).delay()
        finally:  # Or a collected result would unsubscribe, in any thread and perhaps during an outage.
            app.backend.result_consumer.subscribed_to.clear()
        self.accepted.add(sent.key)

    def _bodies(self):
        found = defaultdict(list)
        for results, key in read_bodies(self._rig.redis.client, _QUEUE) if self.sent else ():
            found[key].append(results)
        return found

    def count_unanswered(self):
        return len(self.accepted - self._bodies().keys())

    def submit_to(self, checker):
        found = self._bodies()
        for sent in self.sent:
            bodies = found[sent.key]
            if len(bodies) > 1 or (sent.key in self.accepted and not bodies):
                checker.problems["bodies"].append(f"{sent.key} {sent.ids}: {bodies}")
            sent.results = [ToolResult(**each) for each in bodies[0]] if bodies else None
            checker.calls(sent)
