"""What holds in every framework."""

import asyncio
import json

import pytest

from tests.frameworks import drivers
from tests.frameworks.waiting import assert_withdrawn, eventually, next_approval
from tests.processes import wait_until
from toolfleet_registry.providers.schemas import provider_name

REFUND = ("r", "refund", {"order_id": "A-1", "amount": 250})
CANCELLABLE = (drivers.langgraph, drivers.pydantic, drivers.openai)


@pytest.fixture(params=[*CANCELLABLE, drivers.langgraph_blocking])
def agent(request):
    return request.param


async def test_calls_succeed_and_fail_apart_and_a_dotted_name_maps_back(agent, fleet):
    dotted = provider_name("shop.lookup")
    calls = [("a", "add", {"a": 1, "b": 2}), ("b", "flaky", {"failures": 1}), ("c", dotted, {"value": "x"})]
    offered, answers = await agent(fleet, calls, [("d", "add", {"a": "one", "b": 2})])
    (total, _), (broken, _), (found, _), (invalid, _) = answers
    assert offered["refund"]["required"] == ["order_id", "amount"]
    assert dotted in offered and "admin_only" not in offered
    assert (total, found) == ("3", "x")
    assert broken.startswith("Error") and "not yet" in broken
    assert invalid.startswith("Error") and "integer" in invalid
    if agent is not drivers.openai:
        assert [failed for _, failed in answers] == [False, True, False, True]


async def test_a_turns_calls_run_at_once(agent, fleet, served, tmp_path):
    gate = tmp_path / "gate"
    running = asyncio.create_task(
        agent(fleet, [(tag, "hold", {"until": str(gate), "tag": tag}) for tag in "abc"])
    )
    await eventually(lambda: len(served.entries("start")) == 3)
    gate.touch()
    assert [int(text) in served.workers[0].pids() for text, _ in (await running)[1]] == [True] * 3


async def test_identity_comes_from_the_application(agent, fleet):
    calls = [("a", "context", {}), ("b", "context", {"identity": "admin"}), ("c", "context", {"config": {}})]
    _, ((own, _), (claimed, _), (configured, _)) = await agent(fleet, calls, user="customer-8")
    assert (json.loads(own)["identity"], json.loads(own)["call_id"]) == ("customer-8", "a")
    assert claimed.startswith("Error") and "identity" in claimed
    assert configured.startswith("Error") and "config" in configured


async def test_a_run_waits_for_each_decision(agent, fleet, served):
    running = asyncio.create_task(agent(fleet, [REFUND], [("again", *REFUND[1:])]))
    approval = await next_approval(fleet)
    assert (approval.identity, served.entries("refund"), running.done()) == ("customer-7", [], False)
    approval.approve(by="desk")
    (await next_approval(fleet)).deny(by="desk", reason="paid already")
    _, ((approved, _), (denied, _)) = await running
    assert approved == "refunded 250" and "not approved: paid already" in denied
    assert served.entries("refund") == ["refund A-1 250"]


@pytest.mark.parametrize("agent", CANCELLABLE)
async def test_cancelling_a_run_withdraws_its_approval(agent, fleet, served):
    running = asyncio.create_task(agent(fleet, [REFUND]))
    approval = await next_approval(fleet)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await assert_withdrawn(fleet, served, approval)


@pytest.mark.parametrize("agent", CANCELLABLE)
def test_a_program_that_ends_mid_run_withdraws_its_approval(agent, fleet):
    async def main():
        running = asyncio.create_task(agent(fleet, [REFUND]))
        return await next_approval(fleet), running

    approval, _ = asyncio.run(main())
    assert wait_until(lambda: fleet.approvals.get(approval.id).status == "cancelled", timeout=10)
