"""Messages that vanish or double, replies that are lost, and links that go silent."""

import pytest

from tests.chaos import faults


def test_a_batch_runs_when_its_only_message_is_deleted(rig):
    worker = rig.worker(runners=1)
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
    rig.load.start(rate=150)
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
