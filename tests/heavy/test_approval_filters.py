"""Every filter over 100,000 approvals, judged by Redis's slow log. Run it with -s to see the figures."""

import time
from contextlib import closing, contextmanager

from tests.finance import payment
from tests.processes import RedisServer, Site, wait_until
from toolfleet_broker.client.approvals import list_approvals
from toolfleet_broker.client.background import wait_for
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.ledger.approval_search import Filter, View

BATCHES, CALLS = 1000, 100
LOGGED_FROM_MS, LIMIT_MS = 1, 10


def redis_cpu(client):
    used = client.info("cpu")
    return used["used_cpu_user"] + used["used_cpu_sys"]


@contextmanager
def short_scripts(client, what):
    """A busy machine can stall any one script, so some may pass the limit by the clock."""
    client.slowlog_reset()
    client.config_resetstat()
    started, cpu = time.monotonic(), redis_cpu(client)
    yield
    seconds, cpu = time.monotonic() - started, redis_cpu(client) - cpu
    scripts = client.info("commandstats")["cmdstat_evalsha"]["calls"]
    logged = [entry["duration"] / 1000 for entry in client.slowlog_get(100_000)]
    over = sum(each > LIMIT_MS for each in logged)
    longest = f"{max(logged):.1f}" if logged else f"under {LOGGED_FROM_MS}"
    print(
        f"{what}: {seconds * 1000:.0f} ms in all; {scripts} scripts, of {cpu * 1000 / scripts:.1f} ms of CPU "
        f"each; the longest took {longest} ms, and {over} passed the limit"
    )
    assert cpu * 1000 / scripts < LIMIT_MS / 2, what
    assert over <= 3 + scripts // 3, what


def test_no_filter_holds_redis_for_long(tmp_path):
    server = RedisServer(tmp_path / "redis")
    try:
        server.client.config_set("slowlog-log-slower-than", LOGGED_FROM_MS * 1000, "slowlog-max-len", 100_000)
        with closing(Site(server.url, tmp_path)) as site:
            search(site, server.client)
    finally:
        server.kill()


def search(site, client):
    fleet, worker = site.fleet(), site.worker("tests.finance:tools", runners=1)
    approvals = fleet.approvals

    def submit(number):
        calls = [payment(9000 if call % 2 else 500, f"order-{number}-{call}") for call in range(CALLS)]
        return fleet.submit(calls, identity=f"user-{number % 2}", session_id=f"chat-{number}")

    async def seen_by(listing, *roles):
        wanted = Filter(listing, identity="user-1", view=View(roles))
        return await list_approvals(client_for(fleet.settings).ledger, wanted, 100, None)

    def check(listing, cases):
        for filters, expected in cases:
            with short_scripts(client, f"{listing} {filters}"):
                assert len(getattr(approvals, listing)(limit=100, **filters)) == expected
        with short_scripts(client, f"{listing} by role"):
            assert len(wait_for(seen_by(listing, "finance"))) == 100

    batches = [submit(number) for number in range(BATCHES)]
    for batch in batches[99::100]:
        batch.wait_until_blocked(300)
    wait_until(lambda: approvals.count() == BATCHES * CALLS)
    worker.stop()
    common = [
        ({}, 100),
        ({"identity": "user-1", "tool": ["pay", "email"]}, 100),
        ({"session_id": "chat-500", "identity": "user-1"}, 0),
        ({"batch_id": batches[500].id}, 100),
        ({"text": "ORDER-500-77"}, 1),
    ]
    check("pending", common)
    with short_scripts(client, "counting by two filters"):
        assert approvals.count("pay", identity="user-1") == BATCHES * CALLS // 2
    print("memory:", client.info("memory")["used_memory_human"])

    approvals.pending(limit=1)[0].deny(by="desk-1", roles=["finance"])
    with short_scripts(client, "cancelling"):
        for batch in batches:
            batch.cancel()
    (middle,) = approvals.history(batch_id=batches[500].id, limit=1)
    period = {"since": middle.decided_at - 5, "until": middle.decided_at + 5}
    check("history", [*common, ({"by": "desk-1"}, 1), ({"status": "denied"}, 1), (period, 100)])
