"""A model that asks twice pays once, and one approval covers one run."""

import asyncio
from collections import defaultdict

import pytest

from tests.conftest import shared_site
from tests.processes import wait_until
from tests.tools import call
from tests.worker.unique_tools import tools
from toolfleet import Fleet, Step, execute_tool_calls, tool


@pytest.fixture(scope="module")
def _bank(redis_server, tmp_path_factory):
    with shared_site(redis_server, tmp_path_factory) as site:
        for worker in [
            site.worker("tests.worker.unique_tools:tools", wait=False, runners=1) for _ in range(2)
        ]:
            worker.wait_ready()
        yield site


@pytest.fixture
def bank(_bank):
    _bank.journal.write_text("")
    return _bank


def test_calls_that_race_on_two_workers_share_one_run(bank, tmp_path):
    fleet, go = bank.fleet(), tmp_path / "go"
    batches = [fleet.submit([call("refund", order="A", until=str(go))] * 30) for _ in range(10)]
    wait_until(lambda: bank.entries("paid"))
    go.touch()
    results = [result for batch in batches for result in batch.wait(30)]
    assert {result.value for result in results} == {"refunded 1"}
    assert (
        sum(result.attempts for result in results) == sum(not result.duplicate_of for result in results) == 1
    )
    assert fleet.run([call("refund", order="A", until=str(go), amount=1)])[0].duplicate_of
    assert bank.entries("paid") == ["paid A 1"]


@pytest.mark.parametrize("other", [{"amount": 2}, {"identity": "bob"}])
def test_a_repeat_with_other_arguments_or_identity_is_invalid_and_sees_no_result(bank, other):
    fleet, order = bank.fleet(), f"B{min(other)}"
    assert fleet.run([call("refund", order=order)], identity="ann")[0].ok
    repeat = call("refund", order=order, amount=other.get("amount", 1))
    (result,) = fleet.run([repeat], identity=other.get("identity", "ann"))
    assert (result.status, result.value, "refunded" in result.content) == ("invalid", None, False)
    assert "an earlier call of refund" in result.content and len(bank.entries("paid")) == 1


def waiting_pair(fleet, order):
    first = fleet.submit([call("gated", order=order)])
    (approval,) = wait_until(fleet.approvals.pending)
    repeat = fleet.submit([call("gated", order=order) | {"id": "asked again"}])
    wait_until(lambda: repeat.status().counts.keys().isdisjoint({"queued", "running"}))
    assert fleet.approvals.count() == 1
    return first, repeat, approval


def test_a_repeat_waits_for_the_first_calls_approval_and_asks_for_none(bank):
    first, repeat, approval = waiting_pair(bank.fleet(), "C")
    approval.approve(by="desk-1")
    (result,) = repeat.wait(30)
    assert (result.id, result.value, result.duplicate_of) == ("asked again", "refunded 1", f"{first.id}:0")
    assert bank.entries("paid") == ["paid C 1"]


def test_a_denial_answers_the_waiting_repeat_and_frees_the_values(bank):
    fleet = bank.fleet()
    first, repeat, approval = waiting_pair(fleet, "D")
    approval.deny(by="desk-1")
    assert [batch.wait(30)[0].status for batch in (first, repeat)] == ["denied", "denied"]
    later = fleet.submit([call("gated", order="D")])
    wait_until(fleet.approvals.pending)[0].approve(by="desk-1")
    assert later.wait(30)[0].ok and bank.entries("paid") == ["paid D 1"]


def test_an_edit_moves_the_claim_to_the_values_that_ran(bank):
    fleet = bank.fleet()
    batch = fleet.submit([call("gated", order="E")])
    wait_until(fleet.approvals.pending)[0].approve(by="desk-1", arguments={"order": "F"})
    assert batch.wait(30)[0].ok
    assert fleet.run([call("gated", order="F")])[0].duplicate_of
    freed = fleet.submit([call("gated", order="E")])
    wait_until(fleet.approvals.pending)[0].deny(by="desk-1")
    assert (freed.wait(30)[0].status, bank.entries("paid")) == ("denied", ["paid F 1"])


def test_edits_that_swap_two_calls_values_let_both_run(bank):
    fleet = bank.fleet()
    batch = fleet.submit([call("gated", order=order) for order in "JK"])
    for approval in batch.wait_until_blocked(30).approvals:
        approval.approve(by="desk-1", arguments={"order": "K" if approval.index == 0 else "J"})
    assert [result.status for result in batch.wait(30)] == ["ok", "ok"]
    assert sorted(bank.entries("paid")) == ["paid J 1", "paid K 1"]


def test_a_call_that_an_edit_makes_a_repeat_says_so_and_answers_none_of_its_own_repeats(bank):
    fleet = bank.fleet()
    paid = fleet.submit([call("gated", order="L")])
    wait_until(fleet.approvals.pending)[0].approve(by="desk-1")
    assert paid.wait(30)[0].ok
    first, repeat, approval = waiting_pair(fleet, "M")
    approval.approve(by="desk-1", arguments={"order": "L"})
    (edited,) = first.wait(30)
    assert (edited.duplicate_of, edited.value) == (f"{paid.id}:0", "refunded 1")
    assert "The approver edited the arguments" in edited.content
    wait_until(fleet.approvals.pending)[0].deny(by="desk-1")
    assert (repeat.wait(30)[0].status, bank.entries("paid")) == ("denied", ["paid L 1"])


def test_nor_does_one_that_an_edit_gives_new_values_however_many_repeats_wait(bank):
    fleet = bank.fleet()
    first = fleet.submit([call("gated", order="N")])
    (approval,) = first.wait_until_blocked(30).approvals
    repeats = fleet.submit([call("gated", order="N")] * 1000)
    assert [each.id for each in repeats.wait_until_blocked(30).approvals] == [approval.id]
    approval.approve(by="desk-1", arguments={"order": "O"})
    assert first.wait(30)[0].ok
    wait_until(lambda: "ok" in (status := repeats.status()).counts or status.blocked)
    repeats.cancel()
    assert {result.status for result in repeats.wait(30)} == {"cancelled"}


def test_a_repeat_that_comes_as_the_first_call_ends_keeps_no_slot():
    first_ends, both_run = defaultdict(asyncio.Event), asyncio.Barrier(2)

    async def is_open(ctx):
        return ctx.index == 0 or await first_ends[ctx.batch_id].wait()

    async def pay(ctx, turns: int):
        first_ends[ctx.batch_id].set()
        for _ in range(turns):  # With one of these counts, the runner reports on both calls at once.
            await asyncio.sleep(0)

    async def meet():
        await both_run.wait()

    with Fleet.local([Step(tool(pay, unique_by=["turns"]), when=is_open), meet], concurrency=2) as fleet:
        for turns in range(5):
            assert fleet.submit([call("pay", turns=turns)] * 2).wait(30)[1].duplicate_of
        assert all(result.ok for result in fleet.submit([call("meet")] * 2).wait(30))


@pytest.mark.parametrize(("fails", "status"), [(["closed"], "ok"), (["raises", "closed"], "invalid")])
def test_a_call_that_is_cancelled_between_attempts_keeps_its_values_only_if_one_acted(bank, fails, status):
    fleet, order = bank.fleet(), "-".join(fails)
    first = fleet.submit([call("refund", order=order, fails=fails)], retries=2)
    wait_until(lambda: bank.entries("refused") and "retrying" in first.status().counts)
    first.cancel()
    assert first.wait(30)[0].status == "cancelled"
    assert fleet.run([call("refund", order=order)])[0].status == status


@pytest.mark.parametrize(
    ("fails", "is_free"),
    [
        (["refused"], True),
        (["refused"] * 2, True),
        (["hangs"], False),
        (["raises"], False),
        (["retries"], False),
        (["hangs", "refused"], False),
    ],
)
def test_values_are_freed_only_where_no_attempt_can_have_had_an_effect(bank, fails, is_free):
    fleet, order = bank.fleet(), "-".join(fails)
    (first,) = fleet.run([call("refund", order=order, fails=fails)], timeout=0.1, retries=len(fails) - 1)
    assert (first.ok, first.attempts) == (False, len(fails))
    assert fleet.run([call("refund", order=order)])[0].status == ("ok" if is_free else "invalid")


def test_values_are_free_again_after_unique_for(bank):
    fleet = bank.fleet()
    first = fleet.run([call("brief", order="G")])[0]
    again = wait_until(
        lambda: not (result := fleet.run([call("brief", order="G")])[0]).duplicate_of and result
    )
    assert again.started_at - first.finished_at > 0.29 and len(bank.entries("paid")) == 2


@pytest.mark.parametrize("how", ["raises", "hangs"])
@pytest.mark.parametrize(("name", "approver"), [("gated_only", None), ("plain", "pause")])
def test_a_gated_call_never_takes_the_batchs_retries(bank, name, approver, how):
    fleet = bank.fleet()
    batch = fleet.submit([call(name, order="H", fails=[how] * 3)], retries=2, timeout=0.1, approver=approver)
    wait_until(fleet.approvals.pending)[0].approve(by="desk-1")
    assert (batch.wait(30)[0].attempts, bank.entries("paid")) == (1, ["paid H 1"])


def test_nor_does_a_call_that_the_batchs_approver_lets_through(bank):
    calls = [call("plain", order="I", fails=["raises"])]
    (result,) = bank.fleet().run(calls, retries=2, approver=lambda name, args: "approve")
    assert (result.status, bank.entries("paid")) == ("error", ["paid I 1"])


async def test_in_process_the_calls_of_one_batch_share_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("JOURNAL", str(tmp_path / "journal"))
    calls = [call("refund", order="A", fails=["refused"]), *[call("refund", order="A")] * 2]
    refused, *paid, other = await execute_tool_calls([*calls, call("refund", order="A", amount=2)], tools)
    assert ("bank refused" in refused, paid, "an earlier call" in other) == (True, ["refunded 1"] * 2, True)
    assert (tmp_path / "journal").read_text() == "refused A\npaid A 1\n"
