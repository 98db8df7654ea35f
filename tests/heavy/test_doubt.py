"""Rare orders of faults around a Redis that goes back in time, beside tests/chaos/test_forgetting.py."""

import time

import pytest

from tests.chaos.rig import Rig
from tests.chaos.test_forgetting import TIMING, go_back, starts
from tests.processes import RedisServer


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, TIMING, redis=RedisServer(tmp_path / "redis")) as rig:
        yield rig


def test_a_claim_that_a_snapshot_gives_back_to_a_frozen_worker_does_not_run_again(rig):
    frozen = rig.worker(runners=1, lease=3)
    batch = rig.fleet.submit([call := rig.load.call("unstarted", until=rig.latch)])
    rig.until(lambda: rig.journal.find("judging"), "the claim")
    rig.worker(runners=1, lease=3)
    rig.freeze(frozen)
    rig.redis.client.save()
    rig.release()
    assert batch.wait(60)[0].ok
    go_back(rig)
    rig.thaw(frozen)
    assert (batch.wait(60)[0].status, starts(rig)[call["id"]]) == ("lost", 1)


def run_and_forget_with_no_witness(rig, call):
    """The call is queued in the snapshot. Then it runs, and its worker dies with Redis."""
    worker = rig.worker(concurrency=1, runners=1)
    rig.hold("again")
    batch = rig.fleet.submit([call])
    rig.redis.client.save()
    rig.release()
    assert batch.wait(60)[0].ok
    go_back(rig, worker)
    return batch


def test_a_payment_that_is_lost_by_doubt_keeps_its_unique_values(rig):
    batch = run_and_forget_with_no_witness(rig, rig.load.call("pay", amount=7))
    rig.worker(runners=1)
    assert batch.wait(60)[0].status == "lost"
    assert rig.fleet.run([repeat := rig.load.call("pay", amount=7)])[0].status == "lost"
    assert not starts(rig)[repeat["id"]]


def test_a_call_in_doubt_that_is_cancelled_is_not_said_not_to_have_run(rig):
    batch = run_and_forget_with_no_witness(rig, rig.load.call("once"))
    batch.cancel()
    assert batch.wait(60)[0].content.endswith("The tool may have run.")


def test_a_redis_that_comes_back_empty_waits_for_a_slow_witness(rig):
    slow, calls = rig.worker(concurrency=1, runners=1), [rig.load.call("once")]
    assert rig.fleet.run(calls, key="turn-1")[0].ok
    rig.hold("again")
    quick = rig.worker(runners=1)
    assert rig.fleet.run([rig.load.call("again")])[0].ok
    rig.freeze(slow)
    go_back(rig)
    rig.until(lambda: "Redis lost writes" in quick.log, "the other worker to notice")
    batch = rig.fleet.submit(calls, key="turn-1")
    time.sleep(0.5)
    rig.thaw(slow)
    assert (batch.wait(60)[0].status, starts(rig)[calls[0]["id"]]) == ("lost", 1)


def test_a_witness_testifies_again_when_redis_forgets_its_testimony(rig):
    worker, calls = rig.worker(runners=1), [rig.load.call("once")]
    rig.redis.client.save()
    assert rig.fleet.run(calls, key="turn-1")[0].ok
    for times in (1, 2):
        go_back(rig)
        rig.until(lambda times=times: worker.log.count("Redis lost writes") == times, "the worker to notice")
        assert rig.fleet.run([rig.load.call("again")])[0].ok
    assert (rig.fleet.run(calls, key="turn-1")[0].status, starts(rig)[calls[0]["id"]]) == ("lost", 1)


def test_a_batch_that_is_sent_again_and_cancelled_is_not_said_not_to_have_run(rig):
    worker, calls = rig.worker(runners=1), [rig.load.call("once")]
    rig.redis.client.save()
    assert rig.fleet.run(calls, key="turn-1")[0].ok
    rig.freeze(worker)
    go_back(rig)
    batch = rig.fleet.submit(calls, key="turn-1")
    batch.cancel()
    assert batch.wait(60)[0].content.endswith("The tool may have run.")
