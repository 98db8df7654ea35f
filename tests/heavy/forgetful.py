"""A site whose Redis keeps only the snapshots that a test takes."""

import signal
import sys
from contextlib import closing

import pytest

from tests.chaos.test_forgetting import TIMING
from tests.processes import RedisServer, Site, wait_until

PATIENT = TIMING | {"lease": 30}
"""For a worker that must be believed as a witness, also on a machine that stalls."""


class Forgetful:
    def __init__(self, server, site):
        self.server, self.site, self.fleet = server, site, site.fleet()

    def worker(self, tools="tests.finance:tools", mutant=None, **settings):
        command = mutant and [sys.executable, "-m", "tests.chaos.mutants", mutant, "worker", tools]
        return self.site.worker(tools, command=command, runners=1, **PATIENT | settings)

    def save(self):
        self.server.client.save()

    def save_with(self, worker, submit):
        """Takes a snapshot in which the batch that `submit` returns is still queued."""
        worker.signal_all(signal.SIGSTOP)
        batch = submit()
        self.save()
        worker.signal_all(signal.SIGCONT)
        return batch

    def go_back(self, *killed):
        """To the snapshot, once the workers have heard all that Redis had to tell them."""
        client, prefix = self.server.client, self.fleet.aio.address.prefix

        def is_heard(key):
            told = client.hget(key.replace("notices:", "runner:"), "told")
            return client.llen(key) <= int(told or 0)

        wait_until(lambda: all(map(is_heard, client.keys(f"{prefix}notices:*"))))
        self.server.kill()
        for worker in killed:
            worker.kill()
        self.server.start()

    def end_inquiry(self):
        self.fleet.status()
        wait_until(
            lambda: not self.server.client.hexists(f"{self.fleet.aio.address.prefix}server", "inquiry")
        )

    def approve_as_a_program(self):
        for approval in self.fleet.approvals.consume("bot", timeout=1):
            approval.approve(by="bot")


@pytest.fixture
def forgetful(tmp_path):
    server = RedisServer(tmp_path / "redis")
    try:
        with closing(Site(server.url, tmp_path)) as site:
            yield Forgetful(server, site)
    finally:
        server.kill()
