"""Messages that vanish or double, replies that are lost, and links that go silent."""

import time

import pytest

from tests.chaos import faults


@pytest.mark.parametrize("fault", [faults.steal_message, faults.double_message], ids=lambda it: it.__name__)
def test_deleted_and_doubled_messages_cost_nothing(rig, fault):
    rig.worker(), rig.worker()
    rig.load.start()
    for _ in range(10):
        rig.until(lambda: fault(rig), "a message")
    rig.check()


def test_a_batch_runs_when_its_only_message_is_deleted(rig):
    worker = rig.worker()
    worker.link.cut()
    worker.link.drop()
    (queue,) = faults.slice_queues(rig)
    rig.until(lambda: not rig.redis.client.info("clients")["blocked_clients"], "the worker's wait to end")
    sent = rig.load.send([rig.load.call("once")])
    rig.until(lambda: rig.redis.client.delete(queue), "the message")
    worker.link.heal()
    assert rig.statuses(sent) == ["ok"]
    rig.check()


def test_a_reply_lost_after_redis_applied_any_step_leaves_one_batch_one_run_and_one_result(rig):
    worker = rig.worker()
    rig.load.start(rate=300)
    for step, marks in [*faults.LOST_REPLIES.items()] * 2:
        link = rig.link if step in faults.PRODUCER_STEPS else worker.link
        rig.until(link.lose_reply(**marks).is_set, f"a reply to {step}")
    rig.check()


@pytest.mark.parametrize("size", [2, 2000], ids=["small", "staged"])
def test_a_submit_without_a_key_is_stored_once_when_its_reply_is_lost(rig, size):
    rig.worker()
    fleet, calls = rig.site.fleet(url=rig.link.url), [rig.load.call("once") for _ in range(size)]
    fleet.run([])  # Redis learns the script.
    lost = rig.link.lose_reply(**faults.LOST_REPLIES["submit"])
    assert [result.status for result in fleet.run(calls)] == ["ok"] * size
    assert lost.is_set()
    assert len(rig.journal.find("start")) == size
    assert len(rig.redis.client.keys("*:batch:*")) == 2


def test_requests_that_arrive_late_over_a_healed_link_change_nothing(rig):
    worker = rig.worker(connect_timeout=0.5, lease=30)
    rig.load.start(rate=300)
    rig.carry_on()
    worker.link.cut()
    rig.until(lambda: "their results are kept" in worker.log, "a request to be given up")
    time.sleep(1)
    worker.link.heal()
    rig.carry_on()
    rig.check()


def test_connections_that_go_silent_for_good_are_replaced(rig):
    worker = rig.worker(lease=10)
    held = rig.hold("once")
    rig.load.start()
    rig.carry_on()
    rig.link.strand()
    worker.link.strand()
    rig.release()
    assert rig.statuses(held) == ["ok"]
    assert rig.statuses(rig.load.send([rig.load.call("gated", amount=502)])) == ["ok"]
    # Celery's own connection, over which signatures come, must be replaced too.
    call = rig.load.call("once")
    rig.fleet.signature(call).apply_async(ignore_result=True)
    rig.until(lambda: rig.journal.find("end", [call["id"]]), "the signature to run")
    rig.check()
