"""How work spreads over workers: slots, routing, fleet-wide limits and fairness."""

import re
import signal
from collections import Counter

import celery
import pytest

from tests.processes import wait_until
from tests.tools import call
from tests.worker.conftest import TROUBLED
from toolfleet import ApprovalNotFound, BatchNotFound


def two_workers(site, **settings):
    return [worker.wait_ready() for worker in [site.worker(wait=False, **settings) for _ in range(2)]]


def module(site, name, **queues):
    """Write a module whose tools return the module's name."""
    tools = ", ".join(
        f"tool(lambda: {name!r}, name={tool!r}, queue={queue!r})" for tool, queue in queues.items()
    )
    (site.folder / f"{name}.py").write_text(f"from toolfleet import tool\nall = [{tools}]")
    return f"{name}:all"


def test_a_workers_tools_are_all_offered_while_only_one_of_its_runners_is_up(site, redis_server):
    worker, fleet = site.worker(), site.fleet()
    offered, leases = fleet.tools(), f"{site.namespace}:runners"
    worker.signal_all(signal.SIGSTOP)
    _, *others = redis_server.client.zrange(leases, 0, -1)
    assert redis_server.client.zrem(leases, *others)
    assert fleet.tools() == offered
    worker.kill()


def test_workers_share_a_batch_and_a_full_one_holds_nothing_back(site):
    workers, go = two_workers(site, concurrency=100), site.folder / "go"
    batch = site.fleet().submit([call("hold", until=str(go), tag="x")] * 250)
    wait_until(lambda: len(site.entries("start")) == 200)
    by_runner = Counter(int(entry.split()[2]) for entry in site.entries("start"))
    assert [sum(by_runner[pid] for pid in worker.pids()) for worker in workers] == [100, 100]
    assert batch.status().counts == {"running": 200, "queued": 50}
    site.worker()
    wait_until(lambda: len(site.entries("start")) == 250)
    go.touch()
    assert all(result.ok for result in batch.wait(30))


def test_child_processes_are_limited_without_holding_calls(site):
    site.worker(processes=1, runners=2)
    fleet, go = site.fleet(), site.folder / "go"
    batch = fleet.submit([call("in_child", until=str(go))] * 2)
    wait_until(lambda: site.entries("start"))
    assert fleet.run([call("echo")])[0].ok
    assert batch.status().counts == {"running": 1, "queued": 1}
    go.touch()
    assert len({result.value for result in batch.wait(30)}) == 1


def test_a_small_batch_takes_the_next_free_slot_ahead_of_a_large_one(site):
    site.worker(concurrency=2)
    fleet, go = site.fleet(), site.folder / "go"
    first = [call("hold", until=str(go), tag="first")] * 2
    large = fleet.submit(first + [call("hold", until="never", tag="rest")] * 9998)
    wait_until(lambda: len(site.entries("start")) == 2)
    small = fleet.submit([call("hold", until=str(go), tag="small")] * 4 + [call("echo")] * 4)
    go.touch()
    assert all(result.ok for result in small.wait(30))
    large.cancel()


def test_one_batch_spans_workers_with_different_tools(site):
    old = site.worker(module(site, "old", shared=None, legacy=None))
    fleet = site.fleet()
    assert fleet.run([call("fresh")])[0].status == "invalid"
    site.worker(module(site, "new", shared=None, fresh=None))
    results = fleet.run([call("fresh"), call("legacy")] * 100)
    assert [result.value for result in results] == ["new", "old"] * 100
    assert old.stop() == 0
    assert [tool["name"] for tool in fleet.tools("responses")] == ["fresh", "shared"]

    waiting = fleet.submit([call("legacy"), call("shared")])
    wait_until(lambda: waiting.status().counts == {"queued": 1, "ok": 1})
    assert waiting.status().reason == "no running worker serves legacy"
    assert [(queue.depth, queue.unserved) for queue in fleet.status().queues] == [(1, ["legacy"])]
    with pytest.raises(ValueError, match="still served"):
        fleet.forget_tool("shared")
    fleet.forget_tool("legacy")
    assert [result.status for result in waiting.wait(30)] == ["invalid", "ok"]


def test_a_name_never_advertised_is_invalid_even_while_all_workers_are_down(site):
    site.worker().stop()
    fleet = site.fleet()
    assert fleet.run([call("nothing")])[0].status == "invalid"
    assert "echo" in [tool["function"]["name"] for tool in fleet.tools()]


def test_a_worker_serves_only_its_queues(site):
    tools = module(site, "mixed", light=None, heavy="gpu")
    site.worker(tools, "--queue", "default")
    batch = site.fleet().submit([call("heavy"), call("light")])
    wait_until(lambda: batch.status().counts == {"queued": 1, "ok": 1})
    site.worker(tools, queue="gpu")
    assert all(result.ok for result in batch.wait(30))


def test_dotted_names_are_offered_in_a_legal_form_that_maps_back(fleet):
    (declarations,) = fleet.tools("gemini")
    names = [tool["name"] for tool in declarations["functionDeclarations"]]
    assert all(re.fullmatch(r"[a-zA-Z_][\w-]{0,63}", name) for name in names)
    (offered,) = [name for name in names if name.startswith("shop_lookup")]
    (result,) = fleet.run([call(offered, value=1)])
    assert (result.name, result.value) == (offered, 1)
    (result,) = fleet.run([call(offered)], approver=lambda name, args: name != "shop.lookup")
    assert result.status == "denied"


def test_a_concurrency_limit_spans_the_fleet_and_throttled_calls_hold_no_slot(site):
    two_workers(site, concurrency=4)
    fleet, go = site.fleet(), site.folder / "go"
    batches = [fleet.submit([call("five_at_once", until=str(go))] * size) for size in (3, 100, 1, 1)]
    wait_until(lambda: len(site.entries("start")) == 5)
    assert all(result.ok for result in fleet.run([call("echo")] * 50))
    assert len(site.entries("start")) == 5
    batches.pop(2).cancel()
    go.touch()
    assert all(result.ok for batch in batches for result in batch.wait(60))
    running = most = 0
    for entry in site.entries():
        running += 1 if entry.startswith("start") else -1
        most = max(most, running)
    assert most == 5


def test_a_limit_for_each_identity_holds_up_no_other(fleet, served, tmp_path):
    calls = [call("one_each", until=str(tmp_path / "go"))] * 300
    batches = [fleet.submit(calls, identity=who) for who in ("ann", "bob")]
    wait_until(lambda: len(served.entries("start")) == 2)
    assert fleet.run([call("one_each", until=".")], identity="cy")[0].ok
    assert sorted(entry.split()[-1] for entry in served.entries("start")) == ["ann", "bob", "cy"]
    (tmp_path / "go").touch()
    assert all(result.ok for batch in batches for result in batch.wait(60))


def test_no_window_holds_more_starts_than_the_rate_limit(site):
    two_workers(site)
    starts = sorted(result.started_at for result in site.fleet().run([call("three_a_second")] * 7))
    assert all(round(later - earlier, 3) >= 1 for earlier, later in zip(starts, starts[3:], strict=False))


def test_waiting_for_approval_uses_up_no_rate(site):
    site.worker()
    fleet = site.fleet()
    batch = fleet.submit([call("hourly")])
    wait_until(fleet.approvals.pending)[0].approve(by="desk-1")
    assert batch.wait(30)[0].ok


def test_two_namespaces_on_one_redis_never_meet(fleet, served, site):
    other = site.fleet()
    theirs = other.submit([call("send_email", to="theirs")], key="shared-key")
    ours = fleet.run([call("send_email", to="ours")], key="shared-key")
    assert (ours.batch_id != theirs.id, other.tools(), other.status().workers) == (True, [], [])
    assert theirs.status().counts == {"queued": 1}
    assert served.entries() == ["email ours"]
    theirs.cancel()


def test_two_served_namespaces_share_no_worker_approval_limit_or_batch(site):
    # One name starts with the other, which a match by prefix would confuse.
    other, go = f"{site.namespace}-b", site.folder / "go"
    workers = [site.worker(), site.worker(namespace=other)]
    fleets = [site.fleet(), site.fleet(namespace=other)]
    calls = [call("one_each", until=str(go)), call("refund", order_id="A", amount=500)]
    ours, theirs = (fleet.submit(calls, key="turn-1") for fleet in fleets)
    wait_until(lambda: len(site.entries("start")) == 2 and all(fleet.approvals.count() for fleet in fleets))
    (approval,), (their_approval,) = (fleet.approvals.pending() for fleet in fleets)
    with pytest.raises(ApprovalNotFound):
        fleets[0].approvals.approve(their_approval.id, by="desk-1")
    with pytest.raises(BatchNotFound):
        fleets[0].batch(theirs.id).cancel()
    approval.approve(by="desk-1")
    their_approval.deny(by="desk-2")
    go.touch()
    for batch, worker, refund in zip((ours, theirs), workers, ("refunded 500", None), strict=True):
        held, refunded = batch.wait(30)
        assert (held.value in worker.pids(), refunded.value) == (True, refund)
    sent = [fleet.signature(calls[0], app=celery.Celery(set_as_current=False)).delay() for fleet in fleets]
    assert all(each.get(60)["value"] in worker.pids() for each, worker in zip(sent, workers, strict=True))


def test_a_small_batch_of_calls_that_compute_spreads_over_the_sync_runners(site):
    site.worker(TROUBLED, runners=4)
    fleet = site.fleet()
    assert all(result.ok for result in fleet.run([call("add", a=1, b=2)] * 50))
    assert len({result.value for result in fleet.run([call("compute", seconds=0.1)] * 6)}) == 2


def test_concurrency_is_a_total_for_async_and_sync_calls_and_neither_starves_the_other(site):
    site.worker(TROUBLED, concurrency=2)
    fleet, go = site.fleet(), site.folder / "go"
    backlog = fleet.submit([call("wait", until=str(go))] * 2 + [call("pay", after=str(go))] * 2000)
    wait_until(lambda: len(site.entries()) == 2)
    sync = fleet.submit([call("add", a=1, b=2)])
    assert sync.status().counts == {"queued": 1}
    go.touch()
    assert sync.wait(30)[0].ok
    assert backlog.status().counts.get("running", 0) <= 2
    backlog.cancel()


def test_sync_approvers_of_async_tools_take_a_bounded_number_of_threads(troubled, tmp_path):
    batch = troubled.fleet().submit([call("wait_after_policy", until=str(tmp_path / "go"))] * 150)
    wait_until(lambda: len(troubled.entries("judging")) == 64)
    assert batch.status().counts["queued"] == 86
    (tmp_path / "go.judged").touch()
    wait_until(lambda: len(troubled.entries("wait")) == 150)
    (tmp_path / "go").touch()
    assert all(result.ok for result in batch.wait(30))


def test_calls_that_were_claimed_ahead_of_a_child_go_back_when_their_tool_turns_slow(site):
    site.worker(processes=1)
    fleet, go = site.fleet(), site.folder / "go"
    assert all(result.ok for result in fleet.run([call("in_child")] * 200))
    batch = fleet.submit([call("in_child", until=str(go))] * 10)
    wait_until(lambda: site.entries("start") and batch.status().counts == {"running": 1, "queued": 9})
    assert len(site.entries("start")) == 1
    go.touch()
    assert {(result.status, result.attempts) for result in batch.wait(30)} == {("ok", 1)}
