"""An operator's work on the embedded server, and on a Redis that is full."""

import shutil
from contextlib import closing

from tests.processes import RedisServer, Site
from tests.tools import add, call, echo
from toolfleet import Fleet


def test_the_embedded_server_does_it_all(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with Fleet.local([echo, add]) as fleet:
        first = fleet.run([call("echo"), call("add"), call("made_up")], identity="customer-7")
        newest, middle = fleet.calls(identity="customer-7", limit=2)
        (oldest,) = fleet.calls(after=middle.cursor)
        assert [each.status for each in (newest, middle, oldest)] == ["invalid", "invalid", "ok"]
        fleet.pause_tool("add", by="desk-1")
        again = fleet.replay(first.batch_id, 1, by="desk-1")
        assert fleet.cancel_call(again.id, 0, by="desk-1").status == "cancelled"
        assert (fleet.status().failures.kept, len(fleet.series().points)) == (3, 60)
        assert len(list(fleet.events.consume(types="call.settled", timeout=0.05))) == 3
        assert (fleet.erase("customer-7").calls, fleet.calls()) == (4, [])


def test_a_full_redis_says_why_calls_wait_and_still_lets_an_operator_work(tmp_path):
    server = RedisServer(tmp_path / "redis")
    try:
        with closing(Site(server.url, tmp_path)) as site:
            site.worker(runners=1)
            fleet = site.fleet()
            fleet.pause_tool("echo", by="desk-1")
            batch = fleet.submit([call("echo", value="x" * 500_000)] * 8, identity="customer-7")
            server.client.config_set("maxmemory", 2_500_000)
            fleet.resume_tool("echo", by="desk-1")
            assert batch.id in fleet.status().held_back
            assert "maxmemory" in fleet.call(batch.id, 7).reason
            assert fleet.cancel_call(batch.id, 7, by="desk-1").status == "cancelled"
            assert fleet.resolve(batch.id, 7, by="desk-1").resolution.by == "desk-1"
            assert next(fleet.events.consume()).type == "tool.paused"
            assert fleet.erase("customer-7", by="desk-1").calls == 8
    finally:
        server.kill()
