"""Every filter over 100,000 approvals, judged by each script's work. Run it with -s to see the figures."""

from contextlib import closing, contextmanager

import pytest

from tests.finance import payment
from tests.processes import RedisServer, Site, wait_until
from tests.script_work import script_work
from toolfleet_broker.client.approvals import list_approvals
from toolfleet_broker.client.background import wait_for
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.ledger.approval_search import Filter, View

BATCHES, CALLS = 1000, 100
WATCHED = 20
"""How many batches are watched as they pause, and as they are cancelled."""
MOST_COMMANDS, MOST_WORDS = 1500, 10_000
"""Of one script. A command takes Redis a few microseconds, so this keeps a script under 10 ms."""


@contextmanager
def short_scripts(server, what):
    with script_work(server) as scripts:
        yield
    commands, words = max(each.commands for each in scripts), max(each.words for each in scripts)
    print(f"{what}: {len(scripts)} scripts, of at most {commands} commands and {words} words")
    assert 0 < commands <= MOST_COMMANDS, what
    assert words <= MOST_WORDS, what


@pytest.mark.timeout(600)
def test_no_filter_holds_redis_for_long(tmp_path):
    server = RedisServer(tmp_path / "redis")
    try:
        with closing(Site(server.url, tmp_path)) as site:
            search(site, server)
    finally:
        server.kill()


def search(site, server):
    fleet, worker = site.fleet(), site.worker("tests.finance:tools", runners=1)
    approvals = fleet.approvals

    def submit(number):
        calls = [payment(9000 if call % 2 else 500, f"order-{number}-{call}") for call in range(CALLS)]
        identity = "user-2" if number < WATCHED else f"user-{number % 2}"
        return fleet.submit(calls, identity=identity, session_id=f"chat-{number}")

    async def seen_by(listing, *roles):
        wanted = Filter(listing, identity="user-1", view=View(roles))
        return await list_approvals(client_for(fleet.settings).ledger, wanted, 100, None)

    def check(listing, cases):
        for filters, expected in cases:
            with short_scripts(server, f"{listing} {filters}"):
                assert len(getattr(approvals, listing)(limit=100, **filters)) == expected
        with short_scripts(server, f"{listing} by role"):
            assert len(wait_for(seen_by(listing, "finance"))) == 100

    def pause(numbers):
        submitted = [submit(number) for number in numbers]
        wait_until(lambda: approvals.count() == numbers.stop * CALLS, timeout=300)
        return submitted

    batches = pause(range(BATCHES - WATCHED))
    with short_scripts(server, "pausing"):
        batches += pause(range(BATCHES - WATCHED, BATCHES))
    worker.stop()
    common = [
        ({}, 100),
        ({"identity": "user-1", "tool": ["pay", "email"]}, 100),
        ({"session_id": "chat-500", "identity": "user-1"}, 0),
        ({"batch_id": batches[500].id}, 100),
        ({"text": "ORDER-500-77"}, 1),
    ]
    check("pending", common)
    with short_scripts(server, "counting by two filters"):
        assert approvals.count("pay", identity="user-1") == (BATCHES - WATCHED) * CALLS // 2
    print("memory:", server.client.info("memory")["used_memory_human"])

    approvals.pending(limit=1)[0].deny(by="desk-1", roles=["finance"])
    with short_scripts(server, "cancelling"):
        for batch in batches[:WATCHED]:
            batch.cancel()
    for batch in batches[WATCHED:]:
        batch.cancel()
    (middle,) = approvals.history(batch_id=batches[500].id, limit=1)
    period = {"since": middle.decided_at - 5, "until": middle.decided_at + 5}
    check("history", [*common, ({"by": "desk-1"}, 1), ({"status": "denied"}, 1), (period, 100)])
    with short_scripts(server, "erasing"):
        assert fleet.erase("user-2").approvals == WATCHED * CALLS
