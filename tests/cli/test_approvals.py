import json
import signal

from tests.processes import TOOLFLEET, wait_until
from tests.tools import call

DRAWING = "\x1b[2J\x9b\r\n\u202e[red]"


def pause(fleet, memo="", **options):
    batch = fleet.submit([call("refund", order_id="A-1", amount=250, memo=memo)], **options)
    return batch, wait_until(lambda: batch.status().calls[0].approval_id)


def test_an_edit_is_checked_run_and_kept_in_the_history(served, fleet):
    batch, id = pause(fleet)
    assert served.cli("approvals", "approve", id, "--arguments", "").returncode == 2
    refused = served.cli("approvals", "approve", id, "--arguments", '{"order_id": "A-1"}')
    assert (refused.returncode, "amount" in refused.stderr) == (2, True)
    edit = '{"order_id": "A-1", "amount": 120}'
    approved = served.cli("approvals", "approve", id, "--arguments", edit, "--by", "desk-1")
    assert "approved by desk-1" in approved.stdout
    assert batch.wait(30)[0].value == "refunded 120"
    (last,) = json.loads(served.cli("approvals", "history", "--limit", 1, "--json").stdout)
    assert (last["id"], last["edited_arguments"]["amount"]) == (id, 120)
    assert [served.cli("approvals", "deny", each).returncode for each in (id, "none")] == [5, 4]


def test_a_strangers_text_cannot_draw_on_the_terminal(served, fleet):
    batch, id = pause(fleet, DRAWING, identity=DRAWING)
    for command in (["list"], ["show", id], ["deny", id, "--reason", DRAWING], ["history"]):
        printed = served.cli("approvals", *command).stdout
        assert id in printed and "\\u202e[red]" in printed
        assert printed.replace("\n", "").isprintable()
    assert batch.wait(30)[0].status == "denied"


def test_a_list_says_how_to_get_its_next_page(served, fleet):
    (first, _), (second, id) = pause(fleet), pause(fleet)
    cursor = served.cli("approvals", "list", "--limit", 1).stderr.split()[-1]
    rest = served.cli("approvals", "list", "--after", cursor, "--tool", "refund", "--json")
    assert [each["id"] for each in json.loads(rest.stdout)] == [id]
    first.cancel()
    second.cancel()


def test_watch_prints_old_and_new_approvals_and_takes_none(served, fleet):
    first, old = pause(fleet)
    watcher = served.worker(command=[*TOOLFLEET, "approvals", "watch", "--json"], wait=False)
    wait_until(lambda: old in watcher.log)
    second, new = pause(fleet)
    wait_until(lambda: new in watcher.log)
    assert [each.id for each in fleet.approvals.consume(timeout=0)] == [old, new]
    assert watcher.stop(signal.SIGINT) == 130
    assert [json.loads(line)["id"] for line in watcher.log.split("\n") if line] == [old, new]
    first.cancel()
    second.cancel()
