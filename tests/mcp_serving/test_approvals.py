"""An approval outlives its request: by asking again, or as a task. Each request has a new server."""

import asyncio
from datetime import datetime

import httpx2
import pytest

from tests.frameworks.waiting import assert_withdrawn, eventually, next_approval
from tests.mcp_serving.clients import MODES, REFUND, listening, over_http
from toolfleet_broker.ledger.bookmarks import Bookmarks

TASKS = "io.modelcontextprotocol/tasks"


@pytest.fixture
def hasty(served, fleet):
    """A fleet whose server waits for no approver. What is left paused is cancelled."""
    yield served.fleet(mcp_approval_wait=0.001).aio
    for approval in fleet.approvals.pending():
        fleet.batch(approval.batch_id).cancel()


@pytest.fixture
def ask(hasty, request):
    """Calls `refund` as a client without tasks, and gives the reply's text."""

    async def ask(arguments=REFUND, mode="auto", owner=request.node.name, identity="desk-1", fleet=hasty):
        async with listening(fleet, owner=owner) as url, over_http(url, mode, identity) as client:
            reply = await client.call_tool("refund", arguments)
        assert reply.is_error != reply.content[0].text.startswith("refunded")
        return reply.content[0].text

    return ask


@pytest.fixture
def send(hasty):
    """Sends one request as a client with tasks, and gives its result or its error."""

    async def send(method, owner="desk", identity="desk-1", extensions=(TASKS,), **params):
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {"extensions": {name: {} for name in extensions}},
        }
        headers = {
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": "2026-07-28",
            "mcp-method": method,
            "mcp-name": params.get("taskId") or params.get("name", ""),
            "toolfleet-identity": identity,
        }
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with (
            listening(hasty, owner=owner) as url,
            httpx2.AsyncClient(trust_env=False, verify=False) as http,
        ):
            answer = (await http.post(url, json=body, headers=headers, timeout=60)).json()
        return answer.get("result") or answer["error"]

    return send


@pytest.mark.parametrize("mode", MODES)
async def test_asking_again_finds_the_approval_then_its_result_and_only_then_starts_anew(
    ask, fleet, served, mode
):
    waiting = await ask(mode=mode)
    (approval,) = fleet.approvals.pending()
    assert "waiting for approval" in waiting and approval.id in waiting
    assert await ask({"amount": 250.0, "order_id": "A-1"}, mode) == waiting
    approval.approve(by="desk")
    await fleet.aio.batch(approval.batch_id).wait(30)
    assert await ask(mode=mode) == "refunded 250"

    assert approval.id not in await ask(mode=mode)
    (await next_approval(fleet)).deny(by="desk", reason="twice")
    assert "twice" in await ask(mode=mode)
    assert served.entries("refund") == ["refund A-1 250"]


async def test_another_token_identity_or_argument_is_another_call(ask, fleet):
    await ask()
    approval = await next_approval(fleet)
    approval.approve(by="desk")
    await fleet.aio.batch(approval.batch_id).wait(30)
    others = await asyncio.gather(ask(owner="other"), ask(identity="desk-2"), ask(REFUND | {"amount": 251}))
    assert len(set(others)) == fleet.approvals.count() == 3
    assert await ask() == "refunded 250"


async def test_a_request_that_asks_again_waits_for_the_decision_and_withdraws_nothing(ask, fleet, request):
    await ask()
    approval = await next_approval(fleet)
    heard = asyncio.Queue()

    async def on_progress(progress, total, message):
        heard.put_nowait(message)

    async with listening(fleet.aio, owner=request.node.name) as url, over_http(url, "auto") as client:
        for cancelled in (True, False):
            asking = asyncio.create_task(client.call_tool("refund", REFUND, progress_callback=on_progress))
            assert await heard.get() == f"awaiting approval {approval.id}"
            if cancelled:
                asking.cancel()
        approval.approve(by="desk")
        assert (await asking).content[0].text == "refunded 250"


async def test_identical_calls_made_at_once_each_deliver_their_own_result(ask, fleet, monkeypatch):
    together, look_up = asyncio.Barrier(2), Bookmarks.batches

    async def look_up_together(*arguments):
        found = await look_up(*arguments)
        await together.wait()
        return found

    monkeypatch.setattr(Bookmarks, "batches", look_up_together)
    await asyncio.gather(ask(), ask())
    first, second = fleet.approvals.pending()
    first.approve(by="desk")
    second.deny(by="desk", reason="twice")
    for approval in (first, second):
        await fleet.aio.batch(approval.batch_id).wait(30)
    denied, paid = sorted(await asyncio.gather(ask(), ask()))
    assert "twice" in denied and paid == "refunded 250"


async def test_a_result_that_is_no_longer_kept_is_never_taken_for_no_call(ask, fleet, served):
    assert "waiting" in await ask(fleet=served.fleet(mcp_approval_wait=0.001, batch_retention=0.05).aio)
    approval = await next_approval(fleet)
    approval.approve(by="desk")

    def is_gone():
        try:
            fleet.batch(approval.batch_id).status()
        except LookupError:
            return True

    await eventually(is_gone)
    assert "may have run" in await ask()
    assert fleet.approvals.count() == 0
    assert "waiting for approval" in await ask()


async def test_a_call_that_pauses_becomes_a_task_which_ends_with_its_result(send, fleet):
    assert TASKS in (await send("server/discover"))["capabilities"]["extensions"]
    task = await send("tools/call", name="refund", arguments=REFUND)
    approval = await next_approval(fleet)
    assert (task["resultType"], task["status"]) == ("task", "working")
    working = await send("tasks/get", taskId=task["taskId"])
    assert (working["resultType"], working["statusMessage"]) == (
        "complete",
        f"awaiting approval {approval.id}",
    )
    assert datetime.fromisoformat(task["createdAt"]).timestamp() + task["ttlMs"] / 1000 > approval.expires_at
    updated = await send("tasks/update", taskId=task["taskId"], inputResponses={"ok": {"action": "accept"}})
    assert updated["resultType"] == "complete" and fleet.approvals.count() == 1

    approval.approve(by="desk")
    await fleet.aio.batch(approval.batch_id).wait(30)
    done = await send("tasks/get", taskId=task["taskId"])
    assert (done["status"], done["result"]["content"]) == (
        "completed",
        [{"type": "text", "text": "refunded 250"}],
    )


async def test_only_its_own_caller_reads_or_cancels_a_task(send, fleet, served):
    task_id = (await send("tools/call", name="refund", arguments=REFUND))["taskId"]
    approval = await next_approval(fleet)
    unknown = await send("tasks/get", taskId="absent")
    assert unknown["code"] == -32602
    refusals = await asyncio.gather(
        *(
            send(f"tasks/{method}", taskId=task_id, **stranger)
            for method in ("get", "update", "cancel")
            for stranger in ({"owner": "other"}, {"identity": "desk-2"})
        )
    )
    assert refusals == [unknown] * 6
    assert (await send("tasks/cancel", taskId=task_id, extensions=()))["code"] == -32021
    assert fleet.approvals.count() == 1

    await send("tasks/cancel", taskId=task_id)
    await assert_withdrawn(fleet, served, approval)
    assert (await send("tasks/get", taskId=task_id))["status"] == "cancelled"


async def test_a_bookmark_lasts_as_long_as_its_longest_batch_and_then_goes(site):
    ledger = site.fleet().aio.ledger
    await ledger.bookmarks.add("kept", "slow", 60)
    await ledger.bookmarks.add("kept", "soon", 0.001)
    await ledger.bookmarks.add("brief", "soon", 0.001)
    async with asyncio.timeout(30):
        while await ledger.bookmarks.batches("brief", 5):
            await ledger.batches.poll()
    assert await ledger.bookmarks.batches("kept", 5) == ["slow", "soon"]
