import shutil

import psutil
import pytest

from tests.tools import call
from toolfleet import AsyncFleet, Fleet, Registry, tool


@pytest.fixture(params=["redis-server", "embedded"])
def server_kind(request, monkeypatch):
    if request.param == "embedded":
        monkeypatch.setattr(shutil, "which", lambda name: None)
    return request.param


def test_a_local_fleet_runs_the_whole_story_and_leaves_nothing_behind(server_kind):
    before, paid = set(psutil.Process().children(recursive=True)), []

    @tool(approver="pause", retries=1, concurrency=1)
    def pay(ctx, amount: int):
        paid.append(amount / (ctx.attempt - 1))

    with Fleet.local([pay, tool(lambda text: text, name="echo")]) as fleet:
        started = set(psutil.Process().children(recursive=True)) - before
        batch = fleet.submit([call("pay", amount=5), call("pay", amount=6)])
        for approval in fleet.approvals.consume(timeout=30):
            approval.approve(by="test", arguments={"amount": 7}) if approval.index else approval.deny(
                by="test"
            )
            if approval.index:
                break
        assert [result.status for result in batch.wait(30)] == ["denied", "ok"]
        large = "x" * 900_000
        assert [result.value for result in fleet.run([call("echo", text=large)] * 12)] == [large] * 12
        assert fleet.run([call("pay", amount=1)], deadline=0.2)[0].status == "cancelled"
    assert paid == [7]
    assert bool(started) == (server_kind == "redis-server")
    assert not any(process.is_running() for process in started)


async def test_two_local_fleets_are_apart():
    async with AsyncFleet.local({"who": lambda: "a"}) as a, AsyncFleet.local({"who": lambda: "b"}) as b:
        assert [(await fleet.run([call("who")]))[0].value for fleet in (a, b, a)] == ["a", "b", "a"]


def test_a_tool_reaches_its_local_fleet_with_a_plain_client():
    async def outer():
        return (await AsyncFleet().run([call("inner")]))[0].value

    with Fleet.local([outer, tool(lambda: 7, name="inner")], concurrency=1) as fleet:
        assert fleet.run([call("outer")])[0].value == 7


def test_a_lifespan_that_fails_is_raised():
    def lifespan():
        raise ConnectionError("no database")

    with (
        pytest.raises(ConnectionError, match="no database"),
        Fleet.local(Registry({"a": lambda: 1}, lifespan=lifespan)),
    ):
        pass
