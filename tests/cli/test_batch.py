import json

from tests.processes import wait_until
from tests.tools import call


def test_show_says_why_a_batch_waits_and_cancel_ends_it(served, fleet):
    batch = fleet.submit([call("echo", value="\x1b[2J[red]"), call("refund", order_id="A-1", amount=250)])
    wait_until(lambda: batch.status().counts == {"ok": 1, "awaiting_approval": 1})
    shown = served.cli("batch", "show", batch.id).stdout
    assert "goes on: 1 awaiting approval" in shown
    assert fleet.approvals.pending()[0].id in shown
    assert "\\x1b[2J[red]" in shown
    assert served.cli("batch", "show", batch.id, "--wait", 0).returncode == 6
    cancelled = json.loads(served.cli("batch", "cancel", batch.id, "--json").stdout)
    assert (cancelled["done"], cancelled["counts"]) == (True, {"ok": 1, "cancelled": 1})


def test_an_unknown_batch_exits_4(site):
    assert [site.cli("batch", command, "none").returncode for command in ("show", "cancel")] == [4, 4]
