"""Redis goes back to before something that starts or stops a call: a message, a replay, a cancellation."""

import time

import celery
import pytest

from tests.chaos.rig import Rig
from tests.chaos.test_forgetting import TIMING, go_back, starts
from tests.heavy.forgetful import PATIENT
from tests.heavy.test_doubt import in_another_process
from tests.processes import RedisServer
from tests.worker.shops import revoke
from toolfleet import CallConflict


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, TIMING, redis=RedisServer(tmp_path / "redis")) as rig:
        yield rig


@pytest.fixture
def app(rig):
    """A stock Celery client, which remembers nothing of what it sent."""
    with celery.Celery("user", broker=rig.redis.url, set_as_current=False) as app:
        yield app


def end_of(rig, call):
    """The status of a call whose batch is not known, and how often it has run."""

    def statuses():
        results = [each.result for each in rig.fleet.calls(limit=1000) if each.result]
        return [result.status for result in results if result.id == call["id"]]

    return rig.until(statuses, "its result")[0], starts(rig)[call["id"]]


def hold_back_until_due(rig, app, call):
    """Sends a task for a far time. Returns it, once a worker has put it aside."""
    task = rig.fleet.signature(call, app=app).apply_async(countdown=3600)
    rig.until(lambda: rig.redis.client.exists(f"{rig.prefix}messages-delayed"), "the countdown")
    return task


def end_countdowns(rig):
    """A message that was not yet due would be put aside again, so its own time is moved too."""
    script = """for _, number in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1)) do
      redis.call('HSET', KEYS[1], number, (redis.call('HGET', KEYS[1], number):gsub('"eta":', '"was_eta":')))
      redis.call('ZADD', KEYS[2], 0, number)
    end"""
    rig.redis.client.eval(script, 2, f"{rig.prefix}messages", f"{rig.prefix}messages-due")


@pytest.mark.parametrize(("mutant", "expected"), [(None, ("lost", 1)), ("no_root_turns", ("ok", 2))])
def test_a_message_that_comes_back_in_its_list_does_not_run_again(rig, app, mutant, expected):
    rig.fleet.status()
    rig.fleet.signature(call := rig.load.call("once"), app=app).delay()
    rig.redis.client.save()
    worker = rig.worker(runners=1)
    assert end_of(rig, call) == ("ok", 1)
    go_back(rig, worker)
    rig.worker(mutant, runners=1)
    assert end_of(rig, call) == expected
    rig.fleet.signature(new := rig.load.call("once"), app=app).delay()
    assert end_of(rig, new) == ("ok", 1)


def test_only_the_messages_that_a_worker_first_finds_are_in_doubt_however_many(rig, app):
    rig.fleet.status()
    old, new = [rig.load.call("once") for _ in range(250)], rig.load.call("once")
    for call in old:
        rig.fleet.signature(call, app=app).delay()
    rig.redis.client.save()
    go_back(rig)
    rig.worker(runners=1, wait=False)
    rig.until(lambda: rig.redis.client.llen(rig.site.namespace) < len(old), "the first look")
    rig.fleet.signature(new, app=app).delay()
    assert (end_of(rig, new), end_of(rig, old[-1])) == (("ok", 1), ("lost", 0))


def test_a_countdown_that_comes_back_does_not_run_again(rig, app):
    worker = rig.worker(runners=1)
    hold_back_until_due(rig, app, call := rig.load.call("once"))
    rig.redis.client.save()
    end_countdowns(rig)
    assert end_of(rig, call) == ("ok", 1)
    go_back(rig, worker)
    end_countdowns(rig)
    rig.worker(runners=1)
    assert end_of(rig, call) == ("lost", 1)


def test_a_countdown_goes_on_if_every_worker_testifies_unless_it_was_revoked(rig, app):
    rig.worker(runners=1, **PATIENT)
    wanted, unwanted = rig.load.call("once"), rig.load.call("once")
    task = hold_back_until_due(rig, app, unwanted)
    rig.fleet.signature(wanted, app=app).apply_async(countdown=3600)
    rig.until(lambda: rig.redis.client.hlen(f"{rig.prefix}messages-delayed") == 2, "both countdowns")
    rig.redis.client.save()
    revoke(rig.site, task.id)
    assert end_of(rig, unwanted) == ("cancelled", 0)
    assert rig.fleet.run([rig.load.call("again")])[0].ok  # So the runner has heard.
    go_back(rig)
    end_countdowns(rig)
    assert (end_of(rig, wanted), end_of(rig, unwanted)) == (("ok", 1), ("cancelled", 0))


def test_a_message_that_comes_back_expired_is_not_said_not_to_have_run(rig, app):
    rig.fleet.status()
    rig.fleet.signature(rig.load.call("once"), app=app).apply_async(expires=-1)
    rig.redis.client.save()
    go_back(rig)
    rig.worker(runners=1)
    (ended,) = rig.until(lambda: rig.fleet.calls(status="cancelled"), "its result")
    assert ended.result.content.endswith("The tool may have run.") and ended.effect_unknown


def test_the_next_step_of_a_chain_does_not_run_again(rig, app):
    worker, first, then = (
        rig.worker(runners=1),
        rig.load.call("again", until=rig.latch),
        rig.load.call("once"),
    )
    (rig.fleet.signature(first, app=app) | rig.fleet.signature(then, app=app)).delay()
    rig.until(lambda: starts(rig), "the first step")
    rig.redis.client.save()
    rig.release()
    assert end_of(rig, then) == ("ok", 1)
    go_back(rig, worker)
    rig.worker(runners=1)
    assert end_of(rig, then) == ("lost", 1)


@pytest.mark.parametrize(("way", "has_witness"), [("then", True), ("then", False), ("link", True)])
def test_a_call_that_follows_another_does_not_run_again(rig, app, way, has_witness):
    worker, first, call = rig.worker(runners=1, **PATIENT), rig.load.call("again"), rig.load.call("once")
    rig.fleet.pause_tool("again", by="desk-1")
    if way == "then":
        rig.fleet.submit([first], then=celery.group([rig.fleet.signature(call, app=app)], app=app))
    else:
        rig.fleet.signature(first, app=app).apply_async(link=rig.fleet.signature(call, app=app))
    rig.until(rig.fleet.calls, "the first batch")
    rig.redis.client.save()
    rig.fleet.resume_tool("again", by="desk-1")
    assert end_of(rig, call) == ("ok", 1)
    if has_witness:
        go_back(rig)
    else:
        go_back(rig, worker)
        rig.worker(runners=1)
    rig.fleet.resume_tool("again", by="desk-1")
    assert end_of(rig, call) == ("lost", 1)


@pytest.mark.parametrize("has_witness", [True, False])
def test_nor_does_one_that_follows_a_batch_that_was_lost_whole_and_is_sent_again(rig, app, has_witness):
    worker, first, call = rig.worker(runners=1, **PATIENT), rig.load.call("again"), rig.load.call("once")
    rig.fleet.status()
    rig.redis.client.save()
    rig.fleet.submit([first], key="turn-1", then=rig.fleet.signature(call, app=app))
    assert end_of(rig, call) == ("ok", 1)
    if has_witness:
        go_back(rig)
    else:
        go_back(rig, worker)
        rig.worker(runners=1)
    rig.fleet.submit([first], key="turn-1", then=rig.fleet.signature(call, app=app))
    assert end_of(rig, call) == ("lost", 1)


def test_the_keyed_child_of_a_call_that_runs_again_does_not(rig):
    worker, child = rig.worker(runners=1), rig.load.call("once")
    batch = rig.fleet.submit([rig.load.call("agent", child=child, until=rig.latch)])
    rig.until(lambda: starts(rig), "the parent")
    rig.redis.client.save()
    rig.release()
    assert batch.wait(60)[0].value == "ok"
    go_back(rig, worker)
    rig.worker(runners=1)
    assert (batch.wait(60)[0].value, starts(rig)[child["id"]]) == ("lost", 1)


def test_the_child_of_a_call_that_ran_on_through_the_loss_is_in_no_doubt(rig):
    rig.worker(runners=1, **PATIENT)
    batch = rig.fleet.submit([rig.load.call("agent", child=rig.load.call("once"), until=rig.latch)])
    rig.until(lambda: starts(rig), "the parent")
    rig.redis.client.zadd(f"{rig.prefix}runners", {"a witness that never comes": 1000 * (time.time() + 600)})
    rig.redis.client.shutdown(save=True)
    rig.redis.process.wait(30)
    rig.redis.start()
    rig.release()
    assert batch.wait(60)[0].value == "ok"


@pytest.mark.parametrize(
    ("mutant", "expected"), [(None, ("cancelled", 0)), ("no_word_of_cancellations", ("ok", 1))]
)
def test_a_cancellation_that_redis_forgot_is_made_again(rig, mutant, expected):
    rig.worker(mutant, runners=1, **PATIENT)
    rig.fleet.pause_tool("once", by="desk-1")
    whole, single, other = (rig.load.call("once") for _ in range(3))
    first, second = rig.fleet.submit([whole]), rig.fleet.submit([single, other])
    rig.redis.client.save()
    first.cancel()
    rig.fleet.cancel_call(second.id, 0, by="desk-1")
    assert rig.fleet.run([rig.load.call("again")])[0].ok  # So the runner has heard.
    go_back(rig)
    rig.fleet.resume_tool("once", by="desk-1")
    assert [end_of(rig, call) for call in (whole, single, other)] == [expected, expected, ("ok", 1)]


def test_the_replay_of_a_call_that_was_cancelled_in_doubt_needs_confirming(rig):
    worker = rig.worker(runners=1, **PATIENT)
    rig.fleet.pause_tool("once", by="desk-1")
    batch = rig.fleet.submit([rig.load.call("once")])
    rig.redis.client.save()
    rig.fleet.resume_tool("once", by="desk-1")
    assert batch.wait(60)[0].ok
    go_back(rig)
    rig.until(lambda: "Redis lost writes" in worker.log, "the worker to testify")
    batch.cancel()
    with pytest.raises(CallConflict, match="may have taken effect"):
        rig.fleet.replay(batch.id, 0, by="desk-1")


def test_a_replay_that_redis_may_have_forgotten_needs_confirming(rig):
    worker = rig.worker(runners=1)
    failed = rig.fleet.run([call := rig.load.call("broken")]).batch_id
    rig.redis.client.save()
    rig.site.cli("calls", "replay", f"{failed}:0")
    rig.until(lambda: starts(rig)[call["id"]] == 2, "the replay")
    go_back(rig, worker)
    with pytest.raises(CallConflict, match="in a time that Redis has lost"):
        rig.fleet.replay(failed, 0, by="desk-1")
    rig.worker(runners=1)
    assert rig.fleet.replay(failed, 0, by="desk-1", confirm=True).wait(60)[0].status == "error"


def test_the_key_of_a_call_that_was_lost_by_doubt_outlives_its_batch(rig):
    worker, calls = rig.worker(concurrency=1, runners=1), [rig.load.call("once")]
    producer = rig.site.fleet(url=rig.link.url)
    rig.hold("again")
    batch = rig.fleet.batch(producer.submit(calls, key="turn-1").id)
    rig.redis.client.save()
    rig.release()
    assert batch.wait(60)[0].ok
    rig.link.cut()
    go_back(rig, worker)
    rig.worker(runners=1)
    assert batch.wait(60)[0].status == "lost"
    batch.delete()
    assert (rig.fleet.run(calls, key="turn-1")[0].status, starts(rig)[calls[0]["id"]]) == ("lost", 1)


def flush(rig):
    """It breaks no connection."""
    rig.redis.client.flushall()
    rig.until(lambda: rig.redis.client.exists(f"{rig.prefix}runners"), "the worker to join again")
    rig.until(lambda: rig.redis.client.hexists(f"{rig.prefix}server", "era"), "the ledger to start anew")


def test_a_worker_testifies_after_each_flush(rig):
    rig.worker(runners=1)
    for key in ("turn-1", "turn-2"):
        calls = [rig.load.call("once")]
        assert rig.fleet.run(calls, key=key)[0].ok
        flush(rig)
    assert in_another_process(rig, calls, key=key)[0].status == "lost"


def test_a_loss_is_still_noticed_after_a_flush(rig):
    worker = rig.worker(concurrency=1, runners=1)
    assert rig.fleet.run([rig.load.call("again")])[0].ok
    flush(rig)
    rig.fleet.pause_tool("once", by="desk-1")
    batch = rig.fleet.submit([call := rig.load.call("once")])
    rig.redis.client.save()
    rig.fleet.resume_tool("once", by="desk-1")
    assert batch.wait(60)[0].ok
    go_back(rig, worker)
    rig.worker(runners=1)
    rig.fleet.resume_tool("once", by="desk-1")
    assert end_of(rig, call) == ("lost", 1)
