"""A fleet to do harm to: a durable Redis, workers behind proxies, a load, and the verdict on it all."""

import os
import signal
import sys
import threading
import time

from tests.chaos.checker import Checker, read_bodies
from tests.chaos.gaps import Gaps, stored_results
from tests.chaos.journal import Journal
from tests.chaos.load import Load
from tests.chaos.proxy import Proxy
from tests.chaos.stock_chords import StockChords
from tests.leaks import leaked_keys
from tests.processes import RedisServer, Site, wait_until
from toolfleet_broker.settings import Settings

TOOLS = "tests.chaos.tools:registry"
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
DEFAULTS = {"lease": Settings().lease, "grace": Settings().grace}
TIMING = DEFAULTS if os.environ.get("CHAOS_DEFAULTS") else {"lease": 3.0, "grace": 6.0}


def _wait_while_shrinking(count, patience):
    """Until nothing is left, or nothing has gone for `patience` seconds. The checker names what remains."""
    least, give_up = float("inf"), 0
    while left := count():
        if left < least:
            least, give_up = left, time.monotonic() + patience
        elif time.monotonic() > give_up:
            return
        time.sleep(0.1)


class Rig:
    """With a `url`, everything connects to it and not through a proxy."""

    def __init__(self, folder, timing=TIMING, seed=0, redis=None, url=None, namespace=None):
        self.redis = redis or RedisServer(folder / "redis", *DURABLE)
        self.site = Site(url or self.redis.url, folder, namespace)
        self.timing, self.lease, self.harmed = timing, timing["lease"], set()
        self.journal, self.fleet = Journal(self.site.journal), self.site.fleet()
        self._url, self._proxies, self._starting = url, [], threading.Lock()
        self.link = self._proxy()
        self.load = Load(
            self.journal, seed, url=url or self.link.url, namespace=self.site.namespace, lease=self.lease
        )
        self.chords, self.gaps = StockChords(self, seed), Gaps()
        self.latch = str(folder / "latch")
        """Calls that are given this as `until` run on until `release`."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.chords.stop()
            self.load.close()
        finally:
            self.site.close()
            for proxy in self._proxies:
                proxy.close()
            self.redis.kill()

    @property
    def prefix(self):
        return self.fleet.aio.address.prefix

    def _proxy(self):
        self._proxies.append(proxy := Proxy(self.redis.port))
        return proxy

    def worker(self, mutant=None, wait=True, **settings):
        """A worker with a `link` of its own. `mutant` names a change in mutants.py."""
        command = mutant and [sys.executable, "-m", "tests.chaos.mutants", mutant, "worker", TOOLS]
        link = self._proxy()
        settings = self.timing | {"url": self._url or link.url} | settings
        with self._starting:
            worker = self.site.worker(TOOLS, wait=False, command=command, **settings)
        worker.link = link
        return worker.wait_ready() if wait else worker

    def kill(self, worker):
        self.harmed.add(worker.pid)
        worker.kill()

    def freeze(self, worker):
        self.harmed.add(worker.pid)
        worker.signal_all(signal.SIGSTOP)

    def thaw(self, worker):
        worker.signal_all(signal.SIGCONT)

    def cut(self, worker):
        self.harmed.add(worker.pid)
        worker.link.cut()

    def hold(self, *names, **options):
        """Send a batch whose calls run until `release`, and wait until a worker has each."""
        judged = len(self.journal.find("judging"))
        sent = self.load.send([self.load.call(name, until=self.latch) for name in names], **options)
        self.until(
            lambda: self.runs(sent) + len(self.journal.find("judging")) - judged >= len(names), "the starts"
        )
        return sent

    def release(self):
        open(self.latch, "w").close()

    def runs(self, sent, event="start"):
        return len(self.journal.find(event, sent.ids))

    def until(self, condition, what):
        return wait_until(condition, 30 + 4 * self.lease, what)

    def statuses(self, sent):
        self.until(lambda: sent.ended, "the batch to end")
        assert sent.error is None
        return [result.status for result in sent.results]

    def carry_on(self, batches=10):
        """Wait until the load has seen this many new batches through."""
        first = len(self.load.batches)
        self.until(lambda: sum(sent.ended for sent in self.load.batches[first:]) >= batches, "progress")

    def verdict(self, patience=None):
        """End the load, let it drain, and return the checker with what it found."""
        load, client, patience = self.load, self.redis.client, patience or 30 + 4 * self.lease
        load.stop()
        self.chords.stop()
        _wait_while_shrinking(lambda: sum(not sent.ended for sent in load.batches), patience)
        _wait_while_shrinking(self.chords.count_unanswered, patience)
        _wait_while_shrinking(lambda: len(leaked_keys(client, self.prefix[:-1])), patience)
        approvals = self.fleet.approvals.history(limit=None)
        checker = Checker(self.journal.calls(), approvals, self.harmed, self.gaps)
        stored = {sent.key: self._stored(sent.id) for sent in load.batches}
        for sent in load.batches:
            checker.batch(sent, stored[sent.key])
        self.chords.submit_to(checker)
        checker.payments()
        bodies = read_bodies(client, self.fleet.aio.address.celery_prefix + load.bodies)
        checker.bodies(load.batches, bodies, gone={key for key in stored if stored[key] is None})
        checker.problems["unanswered"] += map(repr, load.errors)
        checker.problems["leaked"] += leaked_keys(client, self.prefix[:-1])
        checker.problems["exited"] += [
            str(worker.log_path)
            for worker in self.site.workers
            if worker.pid not in self.harmed and worker.process.poll()
        ]
        return checker

    def problems(self, patience=None):
        """What broke the guarantees, by kind."""
        return {kind: found for kind, found in self.verdict(patience).problems.items() if found}

    def _stored(self, batch_id):
        fields = self.redis.client.hgetall(f"{self.prefix}batch:{batch_id}")
        return sorted((result.index, result.status) for result in stored_results(fields)) if fields else None

    def check(self):
        problems = self.problems()
        assert not problems, {kind: (len(found), found[:3]) for kind, found in problems.items()}
        assert self.load.batches
