import csv
import io
import json

from tests.finance import CARD, ask, payment
from tests.finance import office as office
from tests.finance import office_site as office_site
from tests.tools import call


def test_votes_take_roles_and_show_says_what_is_needed(office):
    batch, approval = ask(office.fleet(), payment(9000))
    refused = office.cli("approvals", "approve", approval.id, "--by", "desk-1")
    assert (refused.returncode, "needs the role finance" in refused.stderr) == (7, True)
    finance = ("approvals", "approve", approval.id, "--role", "finance", "--by")
    shown = office.cli(*finance, "finance-1", "--note", "checked").stdout
    for part in ("pending", "why: Over 5,000", "2 people with the role finance", "note: checked"):
        assert part in shown
    assert "approved by finance-2" in office.cli(*finance, "finance-2").stdout
    assert batch.wait(30)[0].ok


def test_a_secret_is_shown_only_when_asked_for(office):
    _, approval = ask(office.fleet(), call("charge", card=CARD, amount=5))
    shown = [office.cli("approvals", "show", approval.id, *flag).stdout for flag in ([], ["--reveal"])]
    assert ["s3cr3t" in each for each in shown] == [False, True]


def test_the_history_is_exported_whole_and_its_text_stays_text(office):
    fleet, texts = office.fleet(), ["=1+1", " @SUM(A1)", "007", "-2", 'é, "x"']
    for text in texts:
        _, approval = ask(fleet, payment(500, text), identity=text, session_id="export")
        approval.deny(by="desk-1", reason=text, note=text)
    export = ("approvals", "history", "--session-id", "export", "--since", "2020-01-01", "--format")
    lines = [json.loads(line) for line in office.cli(*export, "jsonl").stdout.splitlines()]
    assert lines == [each.to_dict() for each in fleet.approvals.history(session_id="export")]
    sheet = office.cli(*export, "csv").stdout
    assert sheet.startswith("\ufeff")
    rows = list(csv.DictReader(io.StringIO(sheet[1:])))[::-1]
    assert [row["identity"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'007", "'-2", 'é, "x"']
    assert [row["reason"] for row in rows] == [row["identity"] for row in rows]
    assert [json.loads(row["arguments"])["order"] for row in rows] == texts
    assert [json.loads(row["votes"])[0]["note"] for row in rows] == texts


def test_a_permission_is_granted_listed_and_revoked(office):
    fleet = office.fleet()
    _, approval = ask(fleet, payment(500), session_id="chat-1")
    office.cli("approvals", "approve", approval.id, "--remember")
    assert approval.id in office.cli("approvals", "permissions").stdout
    assert office.cli("approvals", "revoke", approval.id).returncode == 0
    assert fleet.approvals.permissions() == []


def test_a_private_fleet_denies_what_its_terminal_cannot_decide(site):
    ran = site.cli("run", "-", "--tools", "tests.finance:tools", input=json.dumps([payment(9000)]))
    assert (ran.returncode, "only a shared fleet" in ran.stdout) == (1, True)
