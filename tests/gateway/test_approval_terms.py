import json

import pytest

from tests.finance import CARD, ask, payment
from tests.finance import office as office
from tests.finance import office_site as office_site
from tests.gateway.gateways import Gateway, approval_of, events, problem, submit
from tests.tools import call
from toolfleet import Pause


@pytest.fixture(scope="module")
def _gateway(office_site):
    return Gateway(office_site)


@pytest.fixture
def fleet(office):
    return office.fleet()


def decide(client, approval, decision="approve", **body):
    return client.post(f"/v1/approvals/{approval.id}", json={"decision": decision, **body})


def listed(client, path="/v1/approvals", **query):
    response = client.get(path, params=query)
    assert response.status_code == 200, response.text
    return [each["id"] for each in response.json()["approvals"]]


def test_a_token_sees_and_decides_only_what_its_roles_allow(gateway, desk, fleet):
    one, two = (gateway.client("approve", roles=["finance"]) for _ in range(2))
    (_, small), (batch, large) = ask(fleet, payment(500)), ask(fleet, payment(9000))
    assert (listed(desk), listed(one)) == ([small.id], [small.id, large.id])
    problem(desk.get(f"/v1/approvals/{large.id}"), 404)
    assert "needs the role finance" in problem(decide(desk, large), 403)
    assert "--delegate" in problem(decide(desk, large, by="finance-1", roles=["finance"]), 403)
    with desk.stream("GET", "/v1/approvals/events") as response:
        changes = events(response)
        assert json.loads(next(changes)["data"]) == {"pending": 1}
        voted = decide(one, large).json()
        assert next(changes)["event"] == "change"
    assert (voted["status"], voted["forbidden"]) == ("pending", "You have voted already")
    assert "has an edit" in problem(decide(two, large, revision=3), 409)
    assert decide(two, large, revision=0).json()["status"] == "approved"
    assert batch.wait(30)[0].ok
    history = "/v1/approvals/history"
    assert (listed(desk, history, by=one.name), listed(two, history, by=one.name)) == ([], [large.id])
    assert listed(two, history, batch_id=batch.id, status="denied") == []


def test_a_delegating_token_votes_for_others_and_the_history_keeps_both_names(gateway, fleet):
    bot, confined = (gateway.client("approve", delegate=True, roles=roles) for roles in ([], ["support"]))
    _, approval = ask(fleet, payment(9000), identity="clerk-1")
    assert (listed(bot), listed(confined)) == ([approval.id], [])
    assert "may not name the role" in problem(decide(confined, approval, by="a", roles=["finance"]), 403)
    assert "requester may not" in problem(decide(bot, approval, by="clerk-1", roles=["finance"]), 403)
    for name in ("finance-1", "finance-2"):
        answer = decide(bot, approval, by=name, roles=["finance"]).json()
    assert answer["status"] == "approved"
    assert [(each["by"], each["via"]) for each in answer["votes"]] == [
        ("finance-1", bot.name),
        ("finance-2", bot.name),
    ]


def test_a_submit_token_reads_its_own_approvals_and_confirms_for_the_requester(
    gateway, producer, desk, fleet
):
    stranger = gateway.client("submit")
    email, pay = (
        approval_of(fleet, submit(producer, each, identity="user-1")["id"])
        for each in (call("email", to="a"), payment(500))
    )
    assert (listed(producer), listed(stranger)) == ([email.id, pay.id], [])
    problem(stranger.get(f"/v1/approvals/{email.id}"), 404)
    problem(decide(stranger, email), 404)
    problem(producer.get("/v1/approvals", params={"reveal": True}), 403)
    assert "only the approvals that are for the requester" in problem(decide(producer, pay), 403)
    assert "Only its requester" in problem(decide(desk, email), 403)
    (vote,) = decide(producer, email).json()["votes"]
    assert (vote["by"], vote["via"]) == ("user-1", producer.name)
    assert "private" in decide(desk, pay, "deny", note="private").text
    assert "private" not in producer.get(f"/v1/approvals/{pay.id}").text


def test_secrets_are_sent_only_when_asked_for_and_a_refused_edit_names_its_fields(desk, fleet):
    _, approval = ask(fleet, call("charge", card=CARD, amount=5))
    for path in ("/v1/approvals", f"/v1/approvals/{approval.id}"):
        assert "s3cr3t" not in desk.get(path).text
        assert "s3cr3t" in desk.get(path, params={"reveal": True}).text
    refused = decide(desk, approval, arguments={"card": CARD | {"payee": []}, "amount": 5})
    assert [each["path"] for each in refused.json()["errors"]] == [["card", "payee"]]


def test_a_permission_is_listed_and_revoked(desk, fleet):
    _, approval = ask(fleet, payment(500), session_id="chat-1")
    decide(desk, approval, remember=True)
    (permission,) = desk.get("/v1/permissions").json()["permissions"]
    assert (permission["id"], permission["by"]) == (approval.id, desk.name)
    assert [desk.delete(f"/v1/permissions/{id}").status_code for id in (approval.id, "none")] == [204, 404]
    assert desk.get("/v1/permissions").json() == {"permissions": []}


def test_a_vote_without_a_revision_never_approves_anothers_edit(gateway, desk, fleet, office):
    one, two = (gateway.client("approve", roles=["finance"]) for _ in range(2))
    batch, approval = ask(fleet, payment(9000))
    assert decide(one, approval, arguments={"order": "B", "amount": 49_000}).json()["status"] == "pending"
    assert decide(one, approval).json()["status"] == "pending"
    assert "has an edit" in problem(decide(two, approval), 409)
    refused = office.cli("approvals", "approve", approval.id, "--by", "finance-3", "--role", "finance")
    assert (refused.returncode, office.entries()) == (5, [])
    assert decide(two, approval, revision=1).json()["status"] == "approved"
    assert (batch.wait(30)[0].ok, office.entries()) == (True, ["pay B 49000"])


def test_a_requester_sees_what_they_must_confirm_though_they_lack_its_role(gateway, desk, fleet):
    requester = gateway.client("approve")
    _, theirs = ask(fleet, payment(9000), identity=requester.name, approver=Pause(requester=True))
    ask(fleet, payment(9000), identity=requester.name)
    ask(fleet, payment(9000), identity="someone-else", approver=Pause(requester=True))
    assert (listed(requester), listed(desk)) == ([theirs.id], [])
    with requester.stream("GET", "/v1/approvals/events") as response:
        assert json.loads(next(events(response))["data"]) == {"pending": 1}
    assert decide(requester, theirs, "deny").json()["status"] == "denied"
    assert listed(requester, "/v1/approvals/history", identity=requester.name) == [theirs.id]


@pytest.mark.parametrize("options", [{}, {"identity": "someone-else"}])
def test_a_token_gives_no_second_opinion_on_a_batch_that_it_submitted(gateway, fleet, options):
    both = gateway.client("submit", "approve", roles=["finance"])
    large, edited, small = (
        approval_of(fleet, submit(both, payment(amount), **options)["id"]) for amount in (9000, 500, 500)
    )
    assert "token that submitted it" in problem(decide(both, large), 403)
    assert "token that submitted it" in both.get(f"/v1/approvals/{large.id}").json()["forbidden"]
    (vote,) = decide(both, edited, arguments={"order": "A", "amount": 9000}).json()["votes"]
    assert vote["void"]
    assert decide(both, small).json()["status"] == "approved"
    assert fleet.batch(small.batch_id).wait(30)[0].ok


def test_a_backend_that_submits_may_still_bring_other_peoples_votes(gateway, fleet):
    backend = gateway.client("submit", "approve", roles=["finance"], delegate=True)
    approval = approval_of(fleet, submit(backend, payment(9000), identity="clerk-1")["id"])
    problem(decide(backend, approval), 403)
    (vote,) = decide(backend, approval, by="finance-1", roles=["finance"]).json()["votes"]
    assert (vote["by"], vote["void"]) == ("finance-1", False)
