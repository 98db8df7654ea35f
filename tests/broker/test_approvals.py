import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.processes import Worker, wait_until
from tests.tools import call
from toolfleet import ApprovalConflict, ApprovalNotFound, InvalidEdit, execute_tool_calls


def refund(order_id="A", amount=500):
    return call("refund", order_id=order_id, amount=amount)


def paused(fleet, *calls, count=None, **options):
    """Submit, and return the batch and its approvals in call order."""
    batch = fleet.submit(list(calls), **options)
    wait_until(lambda: fleet.approvals.count() == (count or len(calls)))
    return batch, *sorted(fleet.approvals.pending(), key=lambda approval: approval.index)


def test_only_the_approved_refund_runs(fleet, served):
    batch, a, b = paused(fleet, refund("A"), refund("B"), identity="customer-7")
    assert a.id != b.id
    assert (a.batch_id, a.tool, a.identity, a.description) == (
        batch.id,
        "refund",
        "customer-7",
        "Refund an order.",
    )
    assert a.expires_at - a.requested_at == pytest.approx(7 * 86400)
    b.deny(by="desk-2", reason="a duplicate")
    served.fleet().approvals.approve(a.id, by="desk-1")
    approved, denied = batch.wait(30)
    assert (approved.status, approved.attempts, denied.status, denied.attempts) == ("ok", 1, "denied", 0)
    assert denied.content == "The call was not approved: a duplicate"
    assert served.entries("refund") == ["refund A 500"]
    newest, older = fleet.approvals.history(limit=2)
    assert (newest.by, older.by, older.reason, older.status) == ("desk-1", "desk-2", "a duplicate", "denied")
    assert b.requested_at <= older.decided_at <= newest.decided_at
    kinds = [span.kind for span in batch.status().calls[0].timeline]
    assert [kind for kind in kinds if kind != "queued"] == ["approval", "attempt"]


def test_siblings_finish_while_a_call_waits_and_it_holds_no_slot(site):
    site.worker(concurrency=1)
    fleet = site.fleet()
    batch, approval = paused(fleet, refund(), call("send_email", to="a"), count=1)
    wait_until(lambda: site.entries("email"))
    assert fleet.run([call("echo", value=1)])[0].ok
    assert batch.status().calls[0].approval_id == approval.id
    approval.approve(by="desk-1")
    assert [result.status for result in batch.wait(30)] == ["ok", "ok"]
    assert site.entries("email") == ["email a"]


def test_approving_one_call_does_not_release_a_sibling_that_the_policy_denies(fleet, served):
    batch, approval = paused(fleet, refund("A", 5), refund("B", 5000), count=1, approver="pause")
    approval.approve(by="desk-1")
    assert [result.status for result in batch.wait(30)] == ["ok", "denied"]
    assert served.entries("refund") == ["refund A 5"]


def test_a_producer_can_tighten_a_policy_but_not_loosen_it(fleet, served):
    assert fleet.run([refund(amount=5)], approver="deny")[0].status == "denied"
    batch, approval = paused(fleet, refund(), approver=lambda name, args: "approve")
    approval.deny(by="desk-1")
    assert batch.wait(30)[0].status == "denied"
    assert served.entries("refund") == []


@pytest.mark.parametrize("approver", ["Deny", "manual", 0, {"refund"}])
def test_a_bad_approver_runs_nothing(site, redis_server, approver):
    with pytest.raises(ValueError, match="approver must be"):
        site.fleet().submit([refund()], approver=approver)
    assert redis_server.client.keys(f"{site.namespace}*") == []


def test_malformed_arguments_are_invalid_before_any_approver(fleet, served):
    asked = []
    calls = [
        {"name": "refund", "arguments": text} for text in ('{"amount":', "null", "[1]", '{"amount": NaN}')
    ]
    results = fleet.run([*calls, call("echo", value=1)], approver=lambda name, args: not asked.append(name))
    assert [result.status for result in results] == ["invalid"] * 4 + ["ok"]
    assert (asked, served.entries()) == (["echo"], [])


@pytest.mark.parametrize("extra", [{}, {"__state__": {}}, {"ctx": 1}, {"credential": "x"}])
def test_bad_arguments_never_reach_the_approval_queue(fleet, served, extra):
    arguments = {"order_id": "A", "amount": 500, **extra} if extra else {}
    (result,) = fleet.run([call("refund", **arguments)], approver="pause", retries=2)
    assert (result.status, result.attempts) == ("invalid", 0)
    assert next(iter(extra), "amount") in result.content
    assert (fleet.approvals.pending(), served.entries()) == ([], [])


def test_the_policy_the_approver_and_the_tool_see_the_same_value(fleet, served):
    batch, approval = paused(fleet, refund(amount="500"))
    assert approval.arguments == {"order_id": "A", "amount": 500, "memo": ""}
    approval.approve(by="desk-1")
    batch.wait(30)
    assert set(served.entries()) == {"policy 500", "refund A 500"}


def test_a_generated_default_runs_as_approved_on_another_worker_and_on_a_retry(site):
    first, fleet = site.worker(), site.fleet()
    batch, approval = paused(fleet, call("order", line={"sku": "flaky", "price": 1}, tags=list("abcdefgh")))
    first.stop()
    site.worker()
    approval.approve(by="desk-1")
    ref = approval.arguments["ref"]
    assert batch.wait(30)[0].value == ref
    assert site.entries("order") == [f"order 1 {ref}", f"order 2 {ref}"]


def test_a_deploy_that_changes_what_would_run_asks_again(site):
    source = (
        "from toolfleet import tool\n@tool(approver='pause')\ndef pay(cents: {}): return cents\nall = [pay]"
    )
    (site.folder / "old.py").write_text(source.format("int"))
    (site.folder / "new.py").write_text(source.format("int, fee: int = 30"))
    old, fleet = site.worker("old:all"), site.fleet()
    batch, approval = paused(fleet, call("pay", cents=5))
    old.stop()
    approval.approve(by="desk-1")
    site.worker("new:all")
    (again,) = wait_until(fleet.approvals.pending)
    assert again.arguments == {"cents": 5, "fee": 30}
    batch.cancel()


def test_an_edit_is_validated_told_to_the_model_and_recorded(fleet, served):
    batch, approval = paused(fleet, refund())
    for edit, cause in [
        ({"amount": 200}, "order_id"),
        ({"order_id": "A", "amount": 5000}, "policy"),
        ([], "object"),
    ]:
        with pytest.raises(InvalidEdit, match=cause):
            approval.approve(by="desk-1", arguments=edit)
    assert fleet.approvals.get(approval.id).status == "pending"
    edit = {"order_id": "A", "amount": "200"}
    decided = approval.approve(by="desk-1", arguments=edit, reason="partly")
    (result,) = batch.wait(30)
    assert (result.value, served.entries("refund")) == ("refunded 200", ["refund A 200"])
    assert "edited" in result.content and '"amount":200' in result.content
    assert (decided.arguments["amount"], decided.edited_arguments["amount"]) == (500, 200)
    assert approval.approve(by="desk-2", arguments=edit) == decided == fleet.approvals.history(limit=1)[0]
    for other in (None, {"order_id": "A", "amount": 300}):
        with pytest.raises(ApprovalConflict, match="approved by desk-1 with edited arguments"):
            approval.approve(by="desk-2", arguments=other)


def test_the_first_decision_wins(fleet):
    batch, approval = paused(fleet, refund())
    approval.deny(by="desk-1", reason="no")
    assert approval.deny(by="desk-2").by == "desk-1"
    with pytest.raises(ApprovalConflict, match="already denied by desk-1: no"):
        approval.approve(by="desk-2")
    with pytest.raises(ApprovalNotFound):
        fleet.approvals.approve("nothing", by="desk-1")
    assert batch.wait(30)[0].status == "denied"


def test_racing_decisions_expiry_and_cancellation_have_one_winner(site):
    site.worker(approval_ttl=0.05)
    fleet = site.fleet()

    def attempt(action):
        try:
            return action()
        except ApprovalConflict:
            return None

    def race(n):
        batch = fleet.submit([refund(str(n))])
        listings = (fleet.approvals.pending, fleet.approvals.history)
        approval = wait_until(lambda: [each for listing in listings for each in listing(batch_id=batch.id)])[
            0
        ]
        actions = [lambda: approval.approve(by="a"), lambda: approval.deny(by="b"), batch.cancel]
        with ThreadPoolExecutor(3) as pool:
            won = [each.status for each in pool.map(attempt, actions[n % 3 :] + actions[: n % 3]) if each]
        return n, won, fleet.approvals.get(approval.id).status, batch.wait(30)[0].status

    with ThreadPoolExecutor(4) as pool:
        for n, won, stands, result in pool.map(race, range(40)):
            assert won == ([stands] if stands in ("approved", "denied") else [])
            assert result in {"approved": ("ok", "cancelled"), "cancelled": ("cancelled",)}.get(
                stands, ("denied",)
            )
            assert len(site.entries(f"refund {n} ")) <= (stands == "approved")


def test_an_approval_expires_as_denied_and_its_decision_is_forgotten_in_time(site):
    site.worker(approval_ttl=0.05, decision_retention=1.5)
    fleet = site.fleet()
    (result,) = fleet.run([refund()])
    assert result.status == "denied" and "not approved" in result.content and "expired" in result.content
    assert [approval.status for approval in fleet.approvals.history()] == ["expired"]
    wait_until(lambda: not fleet.approvals.history())


def test_listings_filter_and_page(site):
    site.worker()
    fleet = site.fleet()
    batch, *_ = paused(fleet, *[refund(), call("echo"), call("add", a=1, b=1)] * 150, approver="pause")
    everything, seen = fleet.approvals.pending(["echo", "refund"]), []
    while page := fleet.approvals.pending(
        ["echo", "refund"], limit=70, after=seen[-1].cursor if seen else None
    ):
        seen += page
    assert seen == everything and len({approval.id for approval in seen}) == 300
    assert {approval.tool for approval in fleet.approvals.pending("add")} == {"add"}
    batch.cancel()
    newest = fleet.approvals.history("add", limit=100)
    rest = fleet.approvals.history("add", after=newest[-1].cursor)
    assert (fleet.approvals.count(), len(newest), len(rest)) == (0, 100, 50)


def test_competing_consumers_share_the_approvals_and_a_notifier_sees_them_all(site):
    site.worker()
    fleet, taken, both = site.fleet(), {"a": [], "b": []}, threading.Barrier(2, timeout=30)
    notices = fleet.approvals.consume(group="notifier")
    batch = fleet.submit([refund(str(n)) for n in range(20)])
    first = next(notices)

    def decide(name):
        for approval in site.fleet().approvals.consume(name, timeout=1):
            taken[name].append(approval.id)
            if len(taken[name]) == 1:
                both.wait()
            approval.approve(by=name)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(decide, taken))
    assert all(result.ok for result in batch.wait(30))
    noticed = [approval.id for approval in (first, *islice(notices, 19))]
    assert sorted(taken["a"] + taken["b"]) == sorted(set(noticed)) and len(set(noticed)) == 20
    notices.close()


def test_a_consumer_that_filters_leaves_the_rest_to_others(site):
    site.worker()
    fleet = site.fleet()
    batch, *_ = paused(fleet, call("echo"), refund(), call("add", a=1, b=1), approver="pause")
    refunds = fleet.approvals.consume(tool="refund")
    assert next(refunds).tool == "refund"
    assert sorted(approval.tool for approval in fleet.approvals.consume(timeout=0)) == ["add", "echo"]
    refunds.close()
    assert len(list(fleet.approvals.consume(timeout=0))) == 3
    batch.cancel()


CONSUMER = """
import time, toolfleet
for approval in toolfleet.Fleet().approvals.consume("desk-1"):
    print("is ready", flush=True)
    time.sleep(600)
"""


def test_an_approval_stays_with_a_living_consumer_and_leaves_a_dead_one(site):
    site.worker()
    fleet = site.fleet()
    batch, approval = paused(fleet, refund())
    consumer = Worker([sys.executable, "-c", CONSUMER], site.folder / "consumer.log", site.env(lease=1.5))
    site.workers.append(consumer.wait_ready())
    assert list(fleet.approvals.consume("desk-2", timeout=2.5)) == []
    consumer.kill()
    inherited = next(fleet.approvals.consume("desk-2", timeout=30))
    assert inherited.approve(by="desk-2").id == approval.id
    assert batch.wait(30)[0].ok


async def test_pause_waits_on_a_fleet(fleet):
    running = asyncio.create_task(execute_tool_calls([call("echo", value=1)], fleet.aio, approver="pause"))
    approvals = fleet.aio.approvals.consume()
    await (await anext(approvals)).approve(by="desk-1")
    await approvals.aclose()
    assert await running == ["1"]


@pytest.mark.parametrize("edit", [False, True])
def test_exact_values_cross_an_approval_unchanged(fleet, edit):
    value = [2**53 + 1, -(10**30), [], {}, 0.1, 1.0, 1e-300, "é/\x00😀"]
    batch = fleet.submit([call("echo", value=None if edit else value)], approver="pause")
    (approval,) = wait_until(fleet.approvals.pending)
    approval.approve(by="desk-1", arguments={"value": value} if edit else None)
    recorded = fleet.approvals.history(limit=1)[0]
    assert repr((recorded.edited_arguments or recorded.arguments)["value"]) == repr(value)
    assert repr(batch.wait(30)[0].value) == repr(value)
