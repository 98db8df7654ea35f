import asyncio
import itertools
import os

import pytest

from tests.frameworks import drivers
from tests.processes import RedisServer
from tests.tools import call
from toolfleet import AsyncFleet, ToolfleetError
from toolfleet.frameworks.attended import attended
from toolfleet.frameworks.bridge import Bridge
from toolfleet.frameworks.langchain import fleet_tools
from toolfleet_broker.ledger.store import Store
from toolfleet_registry.providers.schemas import provider_name


def test_bad_arguments_are_refused_where_they_are_given(fleet):
    with pytest.raises(TypeError, match="unknown option 'key'"):
        fleet_tools(fleet, key="one for every call")
    with pytest.raises(ValueError, match="identity must be a string"):
        fleet_tools(fleet, identity=7)
    with pytest.raises(ValueError, match="on_pause must be 'wait' or 'suspend'"):
        fleet_tools(fleet, on_pause="interrupt")
    with pytest.raises(ValueError, match="only= matches nothing"):
        fleet_tools(fleet, only=["refnud"])
    with pytest.raises(TypeError, match="not a str"):
        fleet_tools("redis://localhost")


def test_listing_before_the_first_worker_says_so(site):
    with pytest.raises(ToolfleetError, match="no worker has advertised"):
        fleet_tools(site.fleet())


def test_fixed_options_reach_the_listing_and_the_calls(fleet):
    tools = {tool.name: tool for tool in fleet_tools(fleet, identity="admin", retries=1)}
    assert tools["admin_only"].invoke({"to": "customer-8"}) == "sent to customer-8"
    message = tools["flaky"].invoke(
        {"type": "tool_call", "id": "a", "name": "flaky", "args": {"failures": 1}}
    )
    assert (message.status, message.artifact["attempts"]) == ("success", 2)


async def test_pydantic_ai_lists_tools_for_each_runs_identity(fleet):
    assert "admin_only" in (await drivers.pydantic(fleet, user="admin"))[0]


async def test_cancellation_at_any_moment_leaves_no_call_waiting(site):
    fleet = site.fleet()  # With no worker, a call that was left behind stays queued.
    for turns in itertools.chain(range(40), range(40)):
        running = asyncio.create_task(Bridge(fleet, {}).call(call("refund"), {}))
        for _ in range(turns):
            await asyncio.sleep(0)
        while running.cancel():
            await asyncio.sleep(0)
        assert running.cancelled()
        assert sum(queue.depth for queue in (await fleet.aio.status()).queues) == 0


async def test_a_call_that_cannot_be_cancelled_is_logged_with_its_batch(tmp_path, caplog):
    server = RedisServer(tmp_path)
    try:
        with pytest.raises(asyncio.CancelledError):
            async with attended(AsyncFleet(server.url, connect_timeout=1), call("refund"), {}) as batch:
                server.kill()
                raise asyncio.CancelledError
    finally:
        server.kill()
    assert f"batch {batch.id} ('refund') could not be cancelled" in caplog.text


async def test_only_narrows_the_listing_and_the_calls(fleet, served):
    bridge = Bridge(fleet, {"only": iter(["add", "shop.*"])})
    assert [schema["name"] for schema in await bridge.schemas()] == ["add", provider_name("shop.lookup")]
    answer = await bridge.call(call("send_email", to="customer-7"), bridge.options(None))
    assert (answer.result.status, served.entries()) == ("invalid", [])


async def test_a_quick_call_costs_one_round_trip(fleet, monkeypatch):
    monkeypatch.setattr("toolfleet.frameworks.calling._QUICK_SECONDS", 60)
    scripts, run = [], Store.once
    bridge = Bridge(fleet, {"on_pause": "suspend"})
    await bridge.call(call("add", a=1, b=1), {})
    monkeypatch.setattr(
        Store, "once", lambda store, name, *a, **k: scripts.append(name) or run(store, name, *a, **k)
    )
    answer = await bridge.call(call("add", a=1, b=2), {"key": os.urandom(8).hex()})
    assert (answer.result.value, [name for name in scripts if name != "batches/poll"]) == (
        3,
        ["batches/submit"],
    )
