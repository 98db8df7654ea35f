import json

from tests.gateway.gateways import approval_of, events, problem, refund, submit
from tests.processes import wait_until
from tests.tools import call


def test_a_decision_is_recorded_under_the_tokens_name_and_the_first_stands(producer, desk, fleet):
    batch = submit(producer, refund())
    approval = approval_of(fleet, batch["id"])
    assert desk.get("/v1/approvals").json() == {
        "approvals": [approval.to_dict() | {"forbidden": None}],
        "next": None,
    }
    path = f"/v1/approvals/{approval.id}"
    assert "by" in problem(desk.post(path, json={"decision": "deny", "by": "another"}), 403)
    denied = desk.post(path, json={"decision": "deny", "reason": "too much"}).json()
    assert (denied["status"], denied["by"]) == ("denied", desk.name)
    assert f"denied by {desk.name}" in problem(desk.post(path, json={"decision": "approve"}), 409)
    assert desk.get(path).json() == denied == desk.get("/v1/approvals/history").json()["approvals"][0]
    assert "too much" in producer.get(f"/v1/batches/{batch['id']}?wait=30").json()["results"][0]["content"]
    problem(desk.post("/v1/approvals/none", json={"decision": "deny"}), 404)


def test_a_refused_edit_leaves_it_pending_and_a_good_one_runs(producer, desk, fleet, served):
    batch = submit(producer, refund())
    path = f"/v1/approvals/{approval_of(fleet, batch['id']).id}"

    def edit(amount, decision="approve"):
        return desk.post(path, json={"decision": decision, "arguments": refund(amount)["arguments"]})

    assert "amount" in problem(edit("lots"), 422)
    assert "refused" in problem(edit(5000), 422)
    assert "approve" in problem(edit(120, "deny"), 422)
    assert edit(120).json()["edited_arguments"]["amount"] == 120
    fleet.batch(batch["id"]).wait(30)
    assert served.entries("refund") == ["refund A-1 120"]


def test_listings_page_and_filter_by_tool(producer, desk, fleet):
    submit(producer, *[call("echo", value=n) for n in range(4)], call("add", a=1, b=2), approver="pause")
    wait_until(lambda: fleet.approvals.count() == 5)
    first = desk.get("/v1/approvals?tool=echo&limit=2").json()
    second = desk.get(f"/v1/approvals?tool=echo&limit=2&after={first['next']}").json()
    assert sorted(each["index"] for each in first["approvals"] + second["approvals"]) == [0, 1, 2, 3]
    assert second["next"] is None
    assert len(desk.get("/v1/approvals?tool=echo&tool=add").json()["approvals"]) == 5


def test_the_stream_tells_each_change(producer, desk, fleet):
    with desk.stream("GET", "/v1/approvals/events") as response:
        counts = (json.loads(event["data"])["pending"] for event in events(response))
        assert next(counts) == 0
        batch = submit(producer, refund())
        assert next(counts) == 1
        approval_of(fleet, batch["id"]).deny(by="desk-1")
        assert next(counts) == 0
