"""The checker must be able to fail: each test takes one safeguard out of the fleet."""

import os
import signal
from contextlib import nullcontext

import pytest

from tests.chaos import faults, mutants
from tests.chaos.journal import Entry, now
from tests.chaos.rig import Rig
from tests.leaks import leaked_keys
from tests.processes import RedisServer
from toolfleet import ApprovalConflict


def blamed(rig, kind):
    """The ids of the calls that the checker finds this kind of problem with."""
    found = "".join(rig.problems().get(kind, ()))
    return {call["id"] for sent in rig.load.batches for call in sent.calls if str(call) in found}


def test_it_finds_an_unapproved_run_without_the_gate(rig):
    rig.worker("no_gate", runners=1)
    rig.load.send([rig.load.call("gated", amount=amount) for amount in (50, 500, 5000)])
    assert len(rig.problems()["unapproved"]) == 2


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("votes")) as rig:
        rig.worker(runners=1)
        rig.load.decide()
        yield rig


@pytest.mark.parametrize(
    "mutant",
    [
        mutants.one_vote_is_enough,
        mutants.anyone_may_vote,
        mutants.the_requester_may_vote,
        mutants.a_second_vote_counts,
        mutants.votes_outlast_an_edit,
    ],
)
def test_it_finds_a_run_without_the_votes_that_its_terms_asked_for(shared_rig, mutant):
    def run_and_judge():
        sent = rig.load.send([rig.load.call("gated", amount=801)])
        assert rig.statuses(sent) == ["ok"]
        return sent.ids[0] in blamed(rig, "unapproved")

    rig = shared_rig
    assert not run_and_judge()
    with mutants.in_this_process(mutant):
        assert run_and_judge()


@pytest.mark.parametrize("mutant", [None, mutants.no_doubt_of_approvals])
def test_it_finds_a_run_whose_denial_redis_forgot_unless_the_approval_is_in_doubt(tmp_path, mutant):
    with Rig(tmp_path, {"lease": 10, "grace": 6}, redis=RedisServer(tmp_path / "redis")) as rig:
        rig.worker(runners=1)
        sent = rig.load.send([rig.load.call("gated", amount=502), rig.load.call("again", until=rig.latch)])
        (approval,) = rig.until(rig.fleet.approvals.pending, "the request")
        gap = rig.gaps.begin(rig.redis.client, rig.prefix, loses_batches=True)
        rig.redis.client.save()
        approval.deny(by="desk")
        for event in ("deny", "denied", "approve"):
            rig.journal.write(Entry.now(event, approval.call_id, amount=502))
        faults.restart_redis(rig, 0)
        gap.until = now()
        with mutants.in_this_process(mutant) if mutant else nullcontext():
            try:
                approval.approve(by="bot")
            except ApprovalConflict as refusal:
                assert refusal.approval.in_doubt
                approval.deny(by="desk")
        rig.release()
        assert rig.statuses(sent) == ["ok" if mutant else "denied", "ok"]
        assert list(rig.problems()) == ["unapproved"] * bool(mutant)


def test_it_finds_a_second_payment_without_unique_values(rig):
    rig.worker("no_unique_values", runners=1)
    for _ in range(2):
        rig.statuses(rig.load.send([rig.load.call("pay", amount=7)]))
    assert blamed(rig, "repeated") == set(rig.load.batches[1].ids)


def test_it_finds_a_gated_call_that_takes_the_batchs_retries(rig):
    rig.worker("gated_calls_take_the_batchs_retries", runners=1)
    rig.load.decide()
    sent = rig.load.send([rig.load.call("gated_broken", amount=502), rig.load.call("broken")], retries=1)
    assert blamed(rig, "repeated") == {sent.ids[0]}


def test_it_finds_a_repeat_when_the_supervisor_misreads_its_marks(rig):
    rig.worker("marks_say_that_nothing_began", runners=1)
    held = rig.hold("blocking")
    os.kill(rig.journal.find("start")[0].process, signal.SIGKILL)
    rig.release()
    assert blamed(rig, "repeated") == set(held.ids)


@pytest.mark.parametrize("runners", [1, 2])
def test_it_finds_async_calls_harmed_by_a_sync_crash_only_where_they_share_its_runner(rig, runners):
    rig.worker(runners=runners)
    held = rig.hold("once", "again", "blocking")
    assert rig.statuses(rig.load.send([rig.load.call("segfault")])) == ["lost"]
    rig.release()
    assert blamed(rig, "harmed") == set(held.ids[:2] if runners == 1 else ())
    assert rig.verdict().costs == {"runner": 1}


def test_a_gap_excuses_the_loss_of_a_batch_only_if_the_snapshot_lacked_it(rig):
    def run():
        rig.statuses(sent := rig.load.send([rig.load.call("again")]))
        return sent

    rig.worker(runners=1)
    before = run()
    gap = rig.gaps.begin(rig.redis.client, rig.prefix, loses_batches=True)
    run()
    gap.until = now()
    after = run()
    for sent in rig.load.batches:
        rig.fleet.batch(sent.id).delete()
    assert [problem.split()[0] for problem in rig.problems()["unanswered"]] == [before.key, after.key]


def test_the_leak_check_finds_an_unfinished_batch_and_passes_an_ended_one(site, redis_server):
    batch = site.fleet().submit([{"name": "once"}])
    assert f"batch:{batch.id}" in leaked_keys(redis_server.client, site.namespace)
    batch.cancel()
    assert leaked_keys(redis_server.client, site.namespace) == []
