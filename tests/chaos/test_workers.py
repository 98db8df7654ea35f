"""Workers that die, stop, stall or are cut off."""

import os
import signal

import pytest

from tests.chaos.scenarios import kill_a_busy_worker, lose_touch_past_the_lease


def test_after_a_kill_idempotent_calls_rerun_started_ones_are_lost_and_the_rest_move(rig):
    held = kill_a_busy_worker(rig)
    assert rig.statuses(held) == ["lost", "ok", "ok"]
    assert [result.attempts for result in held.results] == [1, 2, 1]
    assert "effect is unknown" in held.results[0].content
    rig.check()


@pytest.mark.parametrize("fault", ["sigstop", "cut"])
def test_a_worker_that_returns_after_its_lease_cancels_its_calls_and_works_again(rig, fault):
    part, rejoin = (rig.freeze, rig.thaw) if fault == "sigstop" else (rig.cut, lambda it: it.link.heal())
    victim, held = lose_touch_past_the_lease(rig, part, rejoin)
    rig.until(lambda: rig.runs(held, "cancelled") == 2, "the old worker to cancel")
    assert {entry.worker for entry in rig.journal.find("cancelled", held.ids)} == {victim.pid}
    rig.release()
    assert rig.statuses(held) == ["lost", "ok"]
    assert rig.site.workers[1].stop() == 0
    rig.carry_on()
    rig.check()


def test_a_call_cancelled_between_its_claim_and_its_start_never_runs(rig):
    worker = rig.worker()
    held = rig.hold("unstarted")
    batch_id = rig.until(lambda: rig.redis.client.keys("*:batch:*"), "the batch")[0].rpartition(":")[2]
    worker.link.cut()  # So the worker clears the call before it hears of the cancellation.
    rig.fleet.batch(batch_id).cancel()
    rig.release()
    assert rig.statuses(held) == ["cancelled"]
    assert held.results[0].content.endswith("did not run.")
    worker.link.heal()
    assert rig.statuses(rig.load.send([rig.load.call("unstarted", until=rig.latch)])) == ["ok"]
    assert worker.stop() == 0
    assert rig.runs(held) == 0


def test_repeats_of_payments_that_were_lost_together_are_each_answered(rig):
    def pay_both():
        return rig.load.send([rig.load.call("pay", amount=amount, until=rig.latch) for amount in (1, 2)])

    rig.worker(runners=1)
    firsts = pay_both()
    rig.until(lambda: rig.runs(firsts) == 2, "the starts")
    rig.harmed.add(rig.site.workers[0].pid)
    os.kill(rig.journal.find("start")[0].process, signal.SIGKILL)
    assert rig.statuses(firsts) == rig.statuses(pay_both()) == ["lost", "lost"]
    rig.check()
