import pytest
from celery.exceptions import TaskRevokedError

from tests.broker.operations.keys import keys_holding
from tests.processes import wait_until
from tests.shop_celery import make_app
from tests.tools import call
from toolfleet_broker.errors import BatchNotFound
from toolfleet_broker.ledger.labels import name_digest

TOOLS = "tests.broker.operations.tools:registry"


def test_a_paused_tool_starts_on_no_worker_until_it_is_resumed(site):
    first, fleet = site.worker(runners=1), site.fleet()
    fleet.pause_tool("send_email", by="desk-1")
    fleet.pause_tool("send_email", by="desk-2")
    batch = fleet.submit([call("send_email", to="x"), call("echo")])
    assert first.stop() == 0
    site.worker(runners=1)
    assert fleet.run([call("add", a=1, b=2)])[0].ok
    wait_until(lambda: batch.status().counts == {"queued": 1, "ok": 1})
    assert batch.status().reason == fleet.call(batch.id, 0).reason == "send_email was paused by desk-1"
    assert [(each.name, each.paused.by) for each in fleet.status().tools if each.paused] == [
        ("send_email", "desk-1")
    ]
    assert (site.entries("email"), fleet.status().dead_workers) == ([], [])
    fleet.resume_tool("send_email", by="desk-2")
    assert batch.wait(30)[0].ok
    assert [(each.type, each.by) for each in fleet.events.actions()] == [
        ("tool.resumed", "desk-2"),
        ("tool.paused", "desk-1"),
    ]
    with pytest.raises(ValueError, match="no worker has advertised"):
        fleet.pause_tool("sned_email", by="desk-1")


def test_a_call_that_was_claimed_before_a_pause_does_not_begin(site):
    site.worker(TOOLS, runners=1)
    fleet, gate = site.fleet(), site.folder / "gate"
    batch = fleet.submit([call("slowly_judged", until=str(gate))])
    wait_until(lambda: site.entries("judging"))
    fleet.pause_tool("slowly_judged", by="desk-1")
    gate.touch()
    wait_until(lambda: batch.status().counts == {"queued": 1})
    assert site.entries("ran") == []
    fleet.resume_tool("slowly_judged", by="desk-1")
    assert [(each.status, each.attempts) for each in batch.wait(30)] == [("ok", 1)]


def test_a_replay_takes_over_its_unique_values_and_an_erasure_leaves_them_taken(site, redis_server):
    site.worker(TOOLS, runners=1)
    fleet = site.fleet()
    first = fleet.run([call("pay_once", order_id="A-1")], identity="customer-1")
    assert (first[0].status, fleet.call(first.batch_id, 0).effect_unknown) == ("error", True)
    again = fleet.replay(first.batch_id, 0, by="desk-1", confirm=True).wait(30)[0]
    assert (again.status, again.duplicate_of) == ("ok", None)
    assert fleet.run([call("pay_once", order_id="A-1")], identity="customer-1")[0].duplicate_of
    assert keys_holding(redis_server.client, "paid A-1")
    fleet.erase("customer-1", by="desk-1")
    assert keys_holding(redis_server.client, "paid A-1") == []
    assert fleet.run([call("pay_once", order_id="A-1")], identity="customer-1")[0].status == "invalid"
    assert len(site.entries("pay")) == 2


def test_nothing_of_an_erased_identity_is_left_in_any_key(fleet, served, redis_server, who):
    mine = {"identity": who, "session_id": f"talk-{who}", "state": {"name": who}}
    refund, fail = call("refund", order_id=who, amount=500), call("add", a=who)
    other = fleet.run([call("echo", value="kept"), call("add")], identity="someone-else")
    for number in range(60):
        fleet.run([call("echo", value=who)], key=f"{who}-{number}", **mine)
    failed = fleet.run([fail, call("no_such_tool", name=who)], retention=0.001, **mine)
    fleet.resolve(failed.batch_id, 0, by="desk-1", note=f"Called {who}")
    fleet.replay(failed.batch_id, 0, by="desk-1", confirm=True).wait(30)
    retrying = call("flaky", failures=9, retry_after=600)
    held = [call("one_each", until=f"never-{who}")] * 2
    batch = fleet.submit([refund, refund, refund, retrying, *held], retries=1, **mine)
    wait_until(
        lambda: batch.status().counts == {"awaiting_approval": 3, "retrying": 1, "running": 1, "queued": 1}
    )
    approved, denied, _ = (each.approval_id for each in batch.status().calls[:3])
    fleet.approvals.approve(approved, by="desk-1", arguments={"order_id": who, "amount": 5})
    fleet.approvals.deny(denied, by="desk-2", reason=f"{who} is known")
    fleet.pause_tool("repeat", by="desk-1")
    fleet.submit([call("repeat", text=who, times=1)] * 450, **mine)
    assert len(keys_holding(redis_server.client, who)) > 60

    erased = fleet.erase(who, by="desk-3")
    fleet.resume_tool("repeat", by="desk-1")

    assert keys_holding(redis_server.client, who) == []
    assert (erased.batches, erased.calls, erased.approvals) == (64, 60 + 2 + 1 + 6 + 450, 3)
    assert fleet.calls(identity=who) == fleet.calls(session_id=mine["session_id"]) == []
    with pytest.raises(BatchNotFound):
        batch.status()
    wait_until(lambda: served.entries("cancelled"))
    assert [fleet.approvals.get(each).by for each in (approved, denied)] == ["desk-1", "desk-2"]
    assert fleet.batch(other.batch_id).wait(1) == other
    assert fleet.call(other.batch_id, 1).arguments == {}
    action = fleet.events.actions()[1]
    assert (action.type, action.by) == ("identity.erased", "desk-3")


def test_events_keep_nothing_of_an_identity_that_acted_on_its_own_calls(fleet, redis_server, who):
    mine, refund = {"identity": who, "session_id": "talk"}, call("refund", order_id="a", amount=500)
    failed = fleet.run([call("add"), call(f"lookup(name={who})")], **mine)
    fleet.replay(failed.batch_id, 0, by=who).wait(30)
    fleet.resolve(failed.batch_id, 1, by=who)
    batch = fleet.submit([refund] * 2, **mine)
    fleet.cancel_call(batch.id, 0, by=who)
    fleet.cancel_batch(batch.id, by=who)
    fleet.erase(who, by=who)
    assert keys_holding(redis_server.client, who) == []
    assert [each.by for each in fleet.events.actions(limit=5)] == ["the identity itself"] * 5


@pytest.mark.parametrize(("db", "expires"), [(0, 600), (3, None)])
async def test_an_erasure_reaches_celerys_results_and_bookmarks(
    db, expires, fleet, served, redis_server, who
):
    backend = f"redis://127.0.0.1:{redis_server.port}/{db}"
    with make_app(served.url, "shop", backend, result_expires=expires) as app:
        mine, other = (
            fleet.signature(call("echo", value=name), identity=name, retention=0.001, app=app).delay()
            for name in (who, "someone-else")
        )
        assert [each.get(60)["value"] for each in (mine, other)] == [who, "someone-else"]
        wait_until(lambda: not fleet.calls(identity=who))
        bookmarks, batch = fleet.aio.ledger.bookmarks, fleet.submit([call("echo")], identity=who)
        await bookmarks.add(bookmark := name_digest(f"{who}'s call"), batch.id, 600)

    fleet.erase(who, by="desk-1")

    with make_app(served.url, "shop", backend) as app:
        with pytest.raises(TaskRevokedError, match="erased"):
            app.AsyncResult(mine.id).get(60)
        assert app.AsyncResult(other.id).get(60)["value"] == "someone-else"
        assert who.encode() not in app.backend.get(app.backend.get_key_for_task(mine.id))
    assert not await bookmarks.batches(bookmark, 1)
    assert keys_holding(redis_server.client, who) == keys_holding(redis_server.client, name_digest(who)) == []
