"""Redis goes back to before a request for approval, a denial, an edit or a revocation."""

import subprocess
import sys

import pytest

from tests.finance import ask, payment
from tests.processes import TOOLFLEET, wait_until
from tests.tools import call
from toolfleet import ApprovalConflict

TOOLS = """
from pathlib import Path
from tests.tools import note
from toolfleet import Step, tool

@tool(approver="pause", idempotent=True)
async def wipe():
    note("wipe")

@tool(unique_by=["order"])
async def ship(order: str):
    note(f"ship {order}")

tools = [wipe, Step(ship, when=lambda ctx: not Path("closed").exists())]
"""


@pytest.fixture
def tools(forgetful):
    (forgetful.site.folder / "depot.py").write_text(TOOLS)
    return "depot:tools"


def deny(batch):
    (approval,) = batch.wait_until_blocked(30).approvals
    approval.deny(by="desk-1")
    assert batch.wait(30)[0].status == "denied"


@pytest.mark.parametrize("mutant", [None, "no_word_of_requests"])
def test_a_call_that_asks_again_after_a_lost_denial_is_in_doubt(forgetful, mutant):
    fleet = forgetful.fleet
    batch = forgetful.save_with(forgetful.worker(mutant=mutant), lambda: fleet.submit([payment(500)]))
    deny(batch)
    forgetful.go_back()
    batch.wait_until_blocked(60)
    forgetful.approve_as_a_program()
    status = batch.wait_until_blocked(30)
    assert forgetful.site.entries() == (["pay A 500"] if mutant else [])
    assert mutant or status.approvals[0].in_doubt


def test_a_queued_call_that_is_shown_not_to_have_asked_is_not_in_doubt(forgetful):
    fleet = forgetful.fleet
    forgetful.worker()
    fleet.pause_tool("pay", by="desk-1")
    batch = fleet.submit([payment(500)])
    forgetful.save()
    forgetful.go_back()
    forgetful.end_inquiry()
    fleet.resume_tool("pay", by="desk-1")
    assert not wait_until(lambda: fleet.approvals.pending(batch_id=batch.id))[0].in_doubt


def test_with_its_witness_gone_an_idempotent_call_asks_in_doubt(forgetful, tools):
    fleet, worker = forgetful.fleet, forgetful.worker(tools)
    batch = forgetful.save_with(worker, lambda: fleet.submit([call("wipe")]))
    deny(batch)
    forgetful.go_back(worker)
    forgetful.worker(tools)
    assert batch.wait_until_blocked(60).approvals[0].in_doubt


def test_no_permission_lets_a_denied_call_through_when_its_batch_is_sent_again(forgetful):
    fleet = forgetful.fleet
    forgetful.worker()
    forgetful.save()
    deny(fleet.submit([payment(4000)], key="turn-1", session_id="s"))
    forgetful.go_back()
    forgetful.end_inquiry()
    other, approval = ask(fleet, payment(200), session_id="s")
    approval.approve(by="desk-1", remember=True)
    assert other.wait(30)[0].ok
    again = fleet.submit([payment(4000)], key="turn-1", session_id="s")
    assert again.wait_until_blocked(30).approvals[0].in_doubt


def test_a_vote_for_a_lost_edit_does_not_count_for_another(forgetful):
    forgetful.worker()
    _, approval = ask(forgetful.fleet, payment(9000))
    forgetful.save()
    seen = approval.approve(by="one", roles=["finance"], arguments={"order": "A", "amount": 6000})
    forgetful.go_back()
    forgetful.end_inquiry()
    edit = {"order": "A", "amount": 49_000}
    standing = approval.approve(by="two", roles=["finance"], arguments=edit, confirm=True)
    with pytest.raises(ApprovalConflict, match="an edit that you may not have seen"):
        seen.approve(by="three", roles=["finance"], confirm=True)
    assert standing.approve(by="three", roles=["finance"], confirm=True).status == "approved"


def test_the_history_says_that_a_call_in_doubt_may_have_run_and_lists_no_old_permission(forgetful):
    fleet = forgetful.fleet
    forgetful.worker()
    batch, approval = ask(fleet, payment(500))
    ask(fleet, payment(200), session_id="s")[1].approve(by="desk-1", remember=True)
    assert fleet.approvals.permissions()
    forgetful.save()
    forgetful.go_back()
    forgetful.end_inquiry()
    batch.cancel()
    assert "may have run" in fleet.approvals.get(approval.id).outcome.content
    assert not fleet.approvals.permissions()


def test_a_call_in_doubt_takes_its_unique_values_though_its_condition_is_false(forgetful, tools):
    fleet, site, worker = forgetful.fleet, forgetful.site, forgetful.worker(tools, lease=3)
    shipment = call("ship", order="A")

    def submit_from_a_producer_that_exits():
        code = f"from toolfleet import Fleet; print(Fleet().submit([{shipment!r}]).id)"
        return fleet.batch(
            subprocess.check_output([sys.executable, "-c", code], env=site.env(), text=True).strip()
        )

    batch = forgetful.save_with(worker, submit_from_a_producer_that_exits)
    assert batch.wait(30)[0].ok
    (closed := site.folder / "closed").touch()
    forgetful.go_back(worker)
    forgetful.worker(tools)
    assert batch.wait(60)[0].status == "lost"
    closed.unlink()
    assert fleet.run([shipment])[0].duplicate_of
    assert site.entries() == ["ship A"]


def test_watch_prints_the_approvals_that_come_after_a_loss(forgetful):
    fleet, log = forgetful.fleet, forgetful.site.folder / "watch"
    forgetful.worker()
    forgetful.save()
    env = forgetful.site.env() | {"PYTHONUNBUFFERED": "1"}
    with log.open("w") as output:
        watch = subprocess.Popen([*TOOLFLEET, "approvals", "watch", "--json"], env=env, stdout=output)
    try:
        last = [ask(fleet, payment(amount))[1] for amount in (201, 202, 203)][-1]
        wait_until(lambda: last.id in log.read_text())
        forgetful.go_back()
        _, new = ask(fleet, payment(301))
        wait_until(lambda: new.id in log.read_text())
    finally:
        watch.kill()
        watch.wait()
