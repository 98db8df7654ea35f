import psutil
import pytest

from tests.processes import wait_until
from tests.tools import call
from toolfleet import ApprovalConflict


@pytest.mark.parametrize("how", ["cancel", "deadline"])
def test_every_state_gets_one_result_and_nothing_runs_afterwards(site, how):
    site.worker(concurrency=3)
    fleet, go = site.fleet(), site.folder / "go"
    assert fleet.run([call("in_child")])[
        0
    ].ok  # A child is ready now, so the deadline need not cover its start.
    calls = [
        call("echo", value=1),
        call("refund", order_id="A", amount=500),
        call("flaky", failures=9, retry_after=600),
        call("hold", until=str(go), tag="loop"),
        call("hold_thread", until=str(go), tag="thread"),
        call("in_child", until=str(go)),
    ]
    options = {"retries": 1, "deadline": 4 if how == "deadline" else None}
    batch = fleet.submit(calls, **options)
    waiting = {"ok": 1, "awaiting_approval": 1, "retrying": 1, "running": 3}
    wait_until(lambda: batch.status().counts == waiting and len(site.entries("start")) == 3)
    queued = fleet.submit([call("send_email", to="a")] * 1000, deadline=0.05 if how == "deadline" else None)
    (approval,) = fleet.approvals.pending()
    if how == "cancel":
        queued.cancel()
        batch.cancel()
    assert {(r.status, r.content.endswith("did not run.")) for r in queued.wait(30)} == {("cancelled", True)}
    done, *stopped = batch.wait(30)
    assert (done.status, {result.status for result in stopped}) == ("ok", {"cancelled"})
    assert ["may have run" in result.content for result in stopped] == [False, True, True, True, True]
    assert all(
        r.content.startswith("Error") and ("deadline" in r.content) == (how == "deadline") for r in stopped
    )

    child = int(site.entries("start  ")[0].split()[-1])
    wait_until(lambda: site.entries("cancelled loop") and not psutil.pid_exists(child))
    with pytest.raises(ApprovalConflict, match="already cancelled"):
        approval.approve(by="desk-1")
    go.touch()
    wait_until(lambda: site.entries("end thread"))
    batch.cancel()
    assert list(batch.wait()) == [done, *stopped]
    assert site.entries("refund") == site.entries("email") == []


def test_a_deadline_holds_with_no_worker_up(site):
    assert site.fleet().run([call("echo")], deadline=0.05)[0].status == "cancelled"


@pytest.mark.parametrize("parent", ["delegate", "delegate_sync", "delegate_child"])
def test_a_child_batch_needs_no_free_slot_and_inherits_identity_and_cancellation(site, parent):
    site.worker(concurrency=1)
    fleet = site.fleet()
    nested = call(parent, calls=[call(parent, calls=[call("add", a=1, b=2), call("context")])])
    ((total, context),) = fleet.submit([nested], identity="customer-7").wait(60)[0].value
    assert (total, context["identity"]) == (3, "customer-7")

    batch = fleet.submit([call(parent, calls=[call("hold", until="never", tag="child")])])
    wait_until(lambda: site.entries("start child"))
    batch.cancel()
    wait_until(lambda: site.entries("cancelled child"))


def test_a_parent_that_times_out_takes_its_childs_approval_with_it(fleet):
    parent = call("delegate", calls=[call("refund", order_id="A", amount=500)])
    assert fleet.run([parent], timeout=1)[0].status == "timeout"
    wait_until(lambda: fleet.approvals.count() == 0)
    assert fleet.approvals.history(limit=1)[0].status == "cancelled"


@pytest.mark.parametrize("how", ["cancel", "deadline"])
def test_a_throttled_call_and_an_approved_one_that_waits_for_a_slot_never_run(site, how):
    site.worker(concurrency=2)
    fleet, go = site.fleet(), site.folder / "go"
    ahead = fleet.submit([call("one_each", until=str(go), tag="ahead")])
    wait_until(lambda: site.entries("start ahead"))
    calls = [call("one_each", until=str(go), tag="behind"), call("refund", order_id="A", amount=500)]
    batch = fleet.submit(calls, deadline=5 if how == "deadline" else None)
    (approval,) = wait_until(fleet.approvals.pending)
    filler = fleet.submit([call("hold", until=str(go), tag="filler")])
    wait_until(lambda: site.entries("start filler"))
    approval.approve(by="desk-1")
    if how == "cancel":
        batch.cancel()
    assert [(r.status, r.content.endswith("did not run.")) for r in batch.wait(30)] == [
        ("cancelled", True)
    ] * 2
    go.touch()
    assert ahead.wait(30)[0].ok and filler.wait(30)[0].ok
    # These queue behind anything that the stopped batch left.
    assert all(
        r.ok for r in fleet.run([call("one_each", until=str(go)), call("refund", order_id="B", amount=1)])
    )
    assert (site.entries("start behind"), site.entries("refund")) == ([], ["refund B 1"])
