"""Workers that die, stop, stall or are cut off."""

import random
import signal
import time

import pytest

from tests.chaos.scenarios import kill_a_busy_worker, lose_touch_past_the_lease


def test_after_a_kill_idempotent_calls_rerun_started_ones_are_lost_and_the_rest_move(rig):
    held = kill_a_busy_worker(rig)
    assert rig.statuses(held) == ["lost", "ok", "ok"]
    assert [result.attempts for result in held.results] == [1, 2, 1]
    assert "effect is unknown" in held.results[0].content
    rig.check()


def test_every_batch_ends_through_kills_at_random_moments(rig):
    pick, workers = random.Random(1), [rig.worker(), rig.worker()]
    rig.load.start(rate=300)
    for _ in range(3):
        rig.carry_on(pick.randrange(3, 20))
        rig.kill(workers.pop(pick.randrange(2)))
        workers.append(rig.worker())
    rig.check()


def test_sigterm_stops_intake_hands_back_unstarted_calls_and_lets_running_ones_finish(rig):
    leaving = rig.worker(grace=60)
    running, unstarted = rig.hold("once"), rig.hold("unstarted")
    staying = rig.worker()
    leaving.process.send_signal(signal.SIGTERM)
    rig.until(lambda: rig.journal.find("judging")[-1].worker == staying.pid, "the hand-back")
    rig.load.start()
    rig.carry_on()
    rig.release()
    assert rig.statuses(running) + rig.statuses(unstarted) == ["ok", "ok"]
    assert leaving.process.wait(30) == 0
    assert [start.call for start in rig.journal.find("start") if start.worker == leaving.pid] == running.ids
    rig.check()


@pytest.mark.parametrize("end", ["grace", "sigkill"])
def test_calls_that_outlast_a_shutdown_are_recovered(rig, end):
    leaving = rig.worker(grace=0.5 if end == "grace" else 60)
    held = rig.hold("once", "again", "unstarted")
    staying = rig.worker()
    rig.load.start()
    rig.harmed.add(leaving.pid)
    leaving.process.send_signal(signal.SIGTERM)
    rig.until(lambda: rig.journal.find("judging")[-1].worker == staying.pid, "the hand-back")
    assert (leaving.process.wait(30) == 0) if end == "grace" else leaving.kill()
    rig.release()
    assert rig.statuses(held) == ["lost", "ok", "ok"]
    rig.check()


def test_a_rolling_restart_loses_and_repeats_nothing(rig):
    workers = [rig.worker(), rig.worker()]
    rig.load.start(rate=300)
    for _ in range(3):
        rig.carry_on()
        assert workers.pop(0).stop() == 0
        workers.append(rig.worker())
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


def test_results_from_a_worker_that_lost_its_lease_change_nothing(rig):
    def finish_and_rejoin(victim):
        rig.release()
        rig.until(lambda: rig.runs(rig.load.batches[0], "end") == 3, "all three runs to end")
        victim.link.heal()

    victim, held = lose_touch_past_the_lease(rig, rig.cut, finish_and_rejoin)
    rig.until(lambda: "the lease ran out" in victim.log, "the old worker to be refused")
    assert rig.statuses(held) == ["lost", "ok"]
    assert held.results[1].value[2] != victim.pid
    rig.check()


def test_a_blocked_loop_and_a_call_of_many_leases_keep_their_lease(rig):
    rig.worker()
    long = rig.hold("once", "again")
    blocker = rig.load.send([rig.load.call("block_loop", seconds=3 * rig.lease)])
    rig.until(lambda: rig.runs(blocker), "the loop to block")
    rig.worker()
    rig.load.start()
    assert rig.statuses(blocker) == ["ok"]
    rig.release()
    assert rig.statuses(long) == ["ok", "ok"]
    rig.check()


def test_a_tool_that_kills_its_worker_is_lost_after_three_crashes_and_spares_the_rest(rig):
    def restart():
        if (worker := rig.site.workers[-1]).process.poll() is not None:
            rig.harmed.add(worker.pid)
            rig.worker(wait=False)

    rig.worker()
    call = rig.load.call
    # The bystanders outlast the poison, so they share every crash that they can.
    sent = rig.load.send([call("poison"), *[call("again", seconds=1) for _ in range(2)]])
    rig.until(lambda: restart() or sent.ended, "the batch to end")
    assert rig.statuses(sent) == ["lost", "ok", "ok"]
    assert len(rig.journal.find("start", sent.ids[:1])) == len(rig.harmed) == 3
    rig.check()


def test_a_stall_shorter_than_the_lease_costs_nothing(rig):
    stalled = rig.worker()
    held = rig.hold("once")
    rig.worker()
    rig.load.start()
    rig.carry_on()
    stalled.process.send_signal(signal.SIGSTOP)
    time.sleep(rig.lease / 4)
    rig.thaw(stalled)
    rig.release()
    assert rig.statuses(held) == ["ok"]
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
