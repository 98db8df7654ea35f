import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.gateways import approval_of, events, problem, refund, submit
from tests.processes import wait_until
from tests.tools import call


def test_a_batch_is_answered_with_its_results_in_call_order(producer):
    chat = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
    calls = (chat, call("echo", value=2**70 + 1), call("remember", key="b", value=2), call("context"))
    batch = submit(producer, *calls, wait=30, state={"a": 1}, identity="customer-7")
    assert (batch["done"], batch["state"]) == (True, {"a": 1, "b": 2})
    first, second, _, last = batch["results"]
    assert (first["id"], first["content"], second["value"]) == ("c1", "3", 2**70 + 1)
    assert last["value"]["identity"] == "customer-7"
    assert producer.get(f"/v1/batches/{batch['id']}").json() == batch


def test_a_models_whole_response_can_be_the_calls(producer):
    response = {"role": "assistant", "content": [{"type": "tool_use", "name": "echo", "input": {"value": 1}}]}
    assert producer.post("/v1/batches?wait=30", json={"calls": response}).json()["results"][0]["value"] == 1


@pytest.mark.parametrize(
    "bad",
    [
        "7",
        '{"name": "nope"}',
        '{"name": "add", "arguments": "{"}',
        '{"name": "echo", "arguments": {"value": "\\ud800"}}',
        '{"name": "echo", "arguments": {"value": 1e999}}',
    ],
)
def test_a_bad_call_is_invalid_and_its_sibling_runs(producer, bad):
    response = producer.post("/v1/batches?wait=30", content=f'{{"calls": [{bad}, {{"name": "echo"}}]}}')
    assert [result["status"] for result in response.json()["results"]] == ["invalid", "ok"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("then", {"task": "shop.report"}),
        ("owner", "another"),
        ("approver", "interactive"),
        ("timeout", -1),
        ("retries", "2"),
        ("identity", "x" * 2000),
        ("webhook", "http://127.0.0.1/hook"),
        ("calls", "add"),
    ],
)
def test_a_bad_or_forbidden_option_is_refused_by_name(producer, field, value):
    assert field in problem(producer.post("/v1/batches", json={"calls": [], field: value}), 422)


@pytest.mark.parametrize("query", ["wait=-1", "wait=nan", "wait=soon", "wait=", "waiting=1"])
def test_a_bad_wait_is_refused(producer, query):
    assert "wait" in problem(producer.post(f"/v1/batches?{query}", json={"calls": []}), 422)


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"[" * 100_000], ids=len)
def test_a_body_that_is_not_json_is_a_400(producer, body):
    assert "the body" in problem(producer.post("/v1/batches", content=body), 400)


def test_unknown_paths_and_methods_are_problems_too(producer):
    problem(producer.get("/v1/nothing"), 404)
    problem(response := producer.delete("/v1/batches"), 405)
    assert response.headers["allow"] == "POST"


def test_a_key_gives_the_first_batch_again(producer, served):
    def send(to, **options):
        body = {"calls": [call("send_email", to=to)], **options}
        return producer.post("/v1/batches?wait=30", json=body, headers={"idempotency-key": "turn-1"})

    first = send("a").json()
    assert send("a").json() == first == submit(producer, call("send_email", to="a"), key="turn-1")
    assert served.entries() == ["email a"]
    assert first["id"] in problem(send("b"), 409)
    assert "differ" in problem(send("a", key="turn-2"), 422)


def test_a_long_poll_says_why_it_waits_and_ends_with_the_decision(gateway, producer, fleet):
    path = f"/v1/batches/{(batch := submit(producer, refund(), wait=0.01))['id']}"
    approval = approval_of(fleet, batch["id"])
    assert producer.get(path).json() == batch | {"reason": "1 awaiting approval", "blocked": True}
    with ThreadPoolExecutor() as threads:
        polled = threads.submit(producer.get, f"{path}?wait=60")
        gateway.wait_for_long_waits(1)
        approval.approve(by="desk-1")
        assert polled.result().json()["results"][0]["content"] == "refunded 250"


def test_cancel_settles_what_is_unfinished(producer):
    batch = submit(producer, call("echo"), approver="pause")
    assert producer.post(f"/v1/batches/{batch['id']}/cancel").json()["results"][0]["status"] == "cancelled"


def test_a_stream_resumes_after_the_last_event_it_gave(producer, fleet):
    batch = submit(producer, refund(), call("echo", value="a\n\nevent: done"))
    path = f"/v1/batches/{batch['id']}/events"
    with producer.stream("GET", path) as response:
        first = next(events(response))
    assert (first["id"], json.loads(first["data"])["content"]) == ("1", "a\n\nevent: done")
    with producer.stream("GET", path, headers={"last-event-id": first["id"]}) as response:
        approval_of(fleet, batch["id"]).approve(by="desk-1")
        second, last = events(response)
    assert (second["id"], json.loads(second["data"])["index"], last["event"]) == ("2", 0, "done")
    assert "Last-Event-ID" in problem(producer.get(path, headers={"last-event-id": "x"}), 422)


def test_tools_come_in_the_providers_shape_and_for_the_identity(producer, fleet):
    assert producer.get("/v1/tools").json() == fleet.tools()
    listed = producer.get("/v1/tools?provider=anthropic&identity=admin").json()
    assert "input_schema" in next(tool for tool in listed if tool["name"] == "admin_only")


def test_only_narrows_the_tools_and_the_batch(producer):
    listed = producer.get("/v1/tools?provider=bedrock&only=ad?&only=echo").json()
    assert [tool["toolSpec"]["name"] for tool in listed] == ["add", "echo"]
    batch = submit(producer, call("echo"), call("add", a=1, b=2), only=["echo"], wait=30)
    assert [result["status"] for result in batch["results"]] == ["ok", "invalid"]


def test_one_tools_own_schema_is_there_for_an_edit(desk):
    assert desk.get("/v1/tools/refund").json()["parameters"]["required"] == ["order_id", "amount"]
    assert desk.get("/v1/tools/admin_only").json()["name"] == "admin_only"
    assert "no tool 'a/b'" in problem(desk.get("/v1/tools/a%2Fb"), 404)


def test_results_go_after_their_retention(producer):
    path = f"/v1/batches/{submit(producer, call('echo'), retention=3, wait=30)['id']}"
    wait_until(lambda: producer.get(path).status_code == 404)


def test_until_blocked_answers_once_only_a_person_is_awaited(gateway, producer, fleet, tmp_path):
    body = {"calls": [refund(), call("hold", until=str(tmp_path / "go"))]}
    with ThreadPoolExecutor() as threads:
        submitted = threads.submit(producer.post, "/v1/batches?wait=600&until=blocked", json=body)
        (approval,) = wait_until(fleet.approvals.pending)
        path = f"/v1/batches/{approval.batch_id}"
        early = producer.get(f"{path}?wait=0.2&until=blocked").json()
        assert (early["blocked"], early["results"], submitted.done()) == (False, [], False)
        (tmp_path / "go").touch()
        batch = submitted.result().json()
    assert (batch["done"], batch["blocked"], [each["index"] for each in batch["results"]]) == (
        False,
        True,
        [1],
    )
    assert [(each["id"], each["arguments"]["amount"]) for each in batch["approvals"]] == [(approval.id, 250)]
    approval.approve(by="desk-1")
    assert producer.get(f"{path}?wait=30&until=blocked").json()["done"]


def test_a_stream_that_has_given_done_is_a_204(producer):
    path = f"/v1/batches/{submit(producer, call('echo'), wait=30)['id']}/events"
    (done,) = events(producer.get(path, headers={"last-event-id": "1"}))
    assert done["event"] == "done"
    assert producer.get(path, headers={"last-event-id": done["id"]}).status_code == 204


def test_only_a_finished_batch_is_deleted_and_its_key_still_repeats_nothing(producer, served, fleet):
    paused = approval_of(fleet, submit(producer, refund())["id"])
    problem(producer.delete(f"/v1/batches/{paused.batch_id}"), 409)
    email = call("send_email", to="a")
    path = f"/v1/batches/{submit(producer, email, key='turn-1', wait=30)['id']}"
    assert producer.delete(path).status_code == 204
    problem(producer.get(path), 404)
    assert submit(producer, email, key="turn-1", wait=30)["done"]
    assert served.entries("email") == ["email a"]
