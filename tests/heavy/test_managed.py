"""A fleet on a Redis that lacks what managed services do."""

import asyncio
import json
import time
from contextlib import contextmanager

import pytest

from tests.broker.redis.everything import use_batches_and_approvals, use_celery
from tests.broker.redis.servers import ManagedProxy
from tests.processes import RedisServer, Site
from tests.tools import call

HIDDEN = ("maxmemory", "used_memory", "aof_enabled", "run_id", "redis_version")


@contextmanager
def managed_site(folder, *denied):
    # Unlike the proxy, the ACL also binds the scripts.
    rule = ("~*", "&*", "+@all", "-config", "-select", "-wait", "-psubscribe", *denied)
    user = ("--user", "default", "on", "nopass", *rule)
    server = RedisServer(folder / "redis", "--maxmemory-policy", "volatile-lru", *user)
    proxy = ManagedProxy(server.port, HIDDEN)
    site = Site(proxy.url, folder)
    site.proxy = proxy
    try:
        site.worker()
        yield site
    finally:
        site.close()
        proxy.close()
        server.kill()


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    with managed_site(tmp_path_factory.mktemp("managed")) as site:
        yield site


def test_an_idle_worker_sends_under_two_commands_a_second(managed):
    time.sleep(2)
    before, start = len(managed.proxy.passed), time.monotonic()
    time.sleep(15)  # Load can only lower the rate.
    sent = managed.proxy.passed[before:]
    assert 0 < len(sent) < 2 * (time.monotonic() - start), sent


def test_batches_approvals_and_celery_work(managed):
    fleet = managed.fleet()
    use_batches_and_approvals(fleet)
    use_celery(managed, fleet)
    assert set(managed.proxy.refused) <= {"CONFIG", "WAIT", "WAITAOF"}


@pytest.mark.timeout(300)
def test_no_request_outgrows_the_limit_on_arguments(managed):
    fleet, count = managed.fleet(), 10_000
    calls = [call("echo", value=number) for number in range(count)]
    assert [result.value for result in fleet.run(calls)] == list(range(count))

    count = ManagedProxy.MOST_ARGUMENTS + 1
    failed = fleet.run([call("misbehave_async", how="bare")] * count)
    assert {result.status for result in failed} == {"error"}

    gated = fleet.submit(calls[:count], approver="pause")
    assert gated.wait_until_blocked(90).counts == {"awaiting_approval": count}
    gated.cancel()
    assert {result.status for result in gated.wait(60)} == {"cancelled"}
    assert set(managed.proxy.refused) <= {"CONFIG", "WAIT", "WAITAOF"}


async def test_nor_does_one_that_carries_many_small_batches(managed):
    async with managed.fleet().aio as fleet:
        batches = await asyncio.gather(*(fleet.run([call("echo", value=number)]) for number in range(6000)))
    assert [results[0].value for results in batches] == list(range(6000))
    assert set(managed.proxy.refused) <= {"CONFIG", "WAIT", "WAITAOF"}


def test_the_doctor_says_what_it_could_not_check(managed):
    doctor = managed.cli("doctor", "--json")
    findings = {each["check"]: each["text"] for each in json.loads(doctor.stdout)}
    assert doctor.returncode == 0
    assert "unchecked" in findings["eviction"] and "unchecked" in findings["persistence"]


def test_it_all_works_with_no_info_either(tmp_path):
    with managed_site(tmp_path, "-info") as site:
        use_batches_and_approvals(site.fleet())
        use_celery(site, site.fleet())
