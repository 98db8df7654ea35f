import signal
import time

import pytest

from tests.leaks import leaked_keys
from tests.processes import RedisServer, Site

# A shell's background job ignores SIGINT, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


def assert_no_leaks(server, site):
    # A worker's last report, or an errand, may still be on its way.
    give_up = time.monotonic() + 10
    while (leaked := leaked_keys(server.client, site.namespace)) and time.monotonic() < give_up:
        time.sleep(0.02)
    assert leaked == [], "the test left keys that never expire; end or cancel every batch"


@pytest.fixture
def site(redis_server, tmp_path):
    """A namespace of the test's own, with no worker yet."""
    site = Site(redis_server.url, tmp_path)
    try:
        yield site
        assert_no_leaks(redis_server, site)
    finally:
        site.close()


@pytest.fixture(scope="session")
def _served_site(redis_server, tmp_path_factory):
    site = Site(redis_server.url, tmp_path_factory.mktemp("served"))
    try:
        site.worker()
        yield site
    finally:
        site.close()


@pytest.fixture
def served(redis_server, _served_site):
    """A namespace that tests share, with one worker process on tests/tools.py, and an empty journal."""
    _served_site.journal.write_text("")
    yield _served_site
    assert_no_leaks(redis_server, _served_site)


@pytest.fixture
def fleet(served):
    return served.fleet()
