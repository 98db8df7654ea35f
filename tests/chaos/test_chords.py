"""What follows a batch: `then`, and the body of a stock Celery chord."""

import json
import random
import time

import celery
import pytest

from tests.chaos import faults
from tests.chaos.checker import read_bodies
from tests.leaks import leaked_keys


@pytest.fixture
def app(rig):
    """A user's Celery app. No worker takes its tasks, so every body that is sent stays to be counted."""
    with celery.Celery("user", broker=rig.redis.url, backend=rig.redis.url, set_as_current=False) as app:
        app.conf.task_default_queue = "bodies"
        app.conf.result_backend_transport_options = {"retry_policy": {"max_retries": 0}}
        yield app


def send_chord(rig, app, calls):
    header = [rig.fleet.signature(call, app=app) for call in calls]
    celery.chord(header, app.signature("body"), app=app).delay()


def bodies(rig, calls):
    """Each sent body's statuses, once the fleet has nothing left to do."""
    client, namespace = rig.redis.client, rig.site.namespace
    rig.until(lambda: len(rig.journal.find("end", [call["id"] for call in calls])) >= len(calls), "the calls")
    rig.until(lambda: not leaked_keys(client, namespace), "the follow-ups to end")
    assert [len(rig.journal.find("start", [call["id"]])) for call in calls] == [1] * len(calls)
    return [[(each["id"], each["status"]) for each in body] for (body,) in read_bodies(client, "bodies")]


def all_ok(calls):
    return [(call["id"], "ok") for call in calls]


def replace_when_dead(rig, victim):
    rig.harmed.add(victim.pid)
    assert victim.process.wait(30) == -9
    rig.worker()


@pytest.mark.parametrize("mutant", ["die_before_dispatch", "die_after_dispatch"])
def test_then_is_sent_once_through_a_kill_after_the_last_result(rig, mutant):
    victim = rig.worker(mutant)
    sent = rig.load.send([rig.load.call("once") for _ in range(3)], then=True)
    replace_when_dead(rig, victim)
    rig.check()
    assert read_bodies(rig.redis.client, rig.load.bodies) == [[sent.results.to_dicts(), sent.key]]


@pytest.mark.parametrize(
    ("mutant", "times"), [("die_before_counting", 1), ("die_before_body", 1), ("die_after_body", 2)]
)
def test_a_stock_chords_body_is_sent_through_a_kill_after_the_last_result(rig, app, mutant, times):
    victim, calls = rig.worker(mutant), [rig.load.call("once", until=rig.latch) for _ in range(2)]
    send_chord(rig, app, calls)
    rig.until(lambda: len(rig.journal.find("start")) == 2, "the starts")
    rig.release()
    replace_when_dead(rig, victim)
    assert bodies(rig, calls) == [all_ok(calls)] * times
    assert len({json.loads(each)["headers"]["id"] for each in rig.redis.client.lrange("bodies", 0, -1)}) == 1


@pytest.mark.parametrize(
    ("command", "times"),
    [
        (b"ZRANGE\r\n$58\r\ncelery-taskset", 1),
        (b"GET\r\n$56\r\ncelery-taskset", 1),
        (b"LPUSH\r\n$6\r\nbodies", 2),
    ],
)
def test_a_stock_chords_body_is_sent_through_a_lost_reply(rig, app, command, times):
    worker, calls = rig.worker(), [rig.load.call("once") for _ in range(2)]
    lost = worker.link.lose_reply(request=command)
    send_chord(rig, app, calls)
    assert bodies(rig, calls) == [all_ok(calls)] * times
    assert lost.is_set()


def test_a_stock_chords_body_is_sent_though_the_claim_to_send_it_ran_out(rig, app):
    rig.worker("lose_first_claim")
    send_chord(rig, app, calls := [rig.load.call("once") for _ in range(2)])
    assert bodies(rig, calls) == [all_ok(calls)]


def test_every_stock_chord_gets_its_body_while_replies_are_lost_at_random(rig, app):
    worker, pick, calls, expected = rig.worker(), random.Random(1), [], set()
    for _ in range(20):
        lost = worker.link.lose_reply(request=pick.choice([b"celery-task", b"ZRANGE", b"EVALSHA"]))
        while not lost.is_set():
            send_chord(rig, app, header := [rig.load.call("once") for _ in range(pick.randint(2, 4))])
            calls += header
            expected.add(tuple(all_ok(header)))
            lost.wait(0.05)
    assert set(map(tuple, bodies(rig, calls))) == expected


def test_a_stock_chords_body_waits_while_redis_refuses_it(rig, app):
    client, calls = rig.redis.client, [rig.load.call("once") for _ in range(2)]
    rig.worker("fill_redis_before_body")
    send_chord(rig, app, calls)
    # More refusals than Celery's own retries make.
    rig.until(lambda: client.info("errorstats").get("errorstat_OOM", {}).get("count", 0) > 12, "refusals")
    client.config_set("maxmemory", 0)
    assert bodies(rig, calls) == [all_ok(calls)]


def test_doubled_header_messages_make_one_run_and_one_body(rig, app):
    client, queue, calls = rig.redis.client, rig.site.namespace, [rig.load.call("once") for _ in range(3)]
    send_chord(rig, app, calls)
    client.lpush(queue, *client.lrange(queue, 0, -1))
    rig.worker(), rig.worker()
    rig.until(lambda: not client.exists(queue, f"{queue}:unacked"), "the messages to be taken")
    assert bodies(rig, calls) == [all_ok(calls)]


def test_header_messages_wait_while_redis_is_full(rig, app):
    worker, calls = rig.worker(lease=30), [rig.load.call("once") for _ in range(3)]
    rig.until(lambda: rig.redis.client.info("clients")["blocked_clients"], "Celery to wait for messages")
    worker.link.cut()
    send_chord(rig, app, calls)
    with faults.out_of_memory(rig):
        worker.link.heal()
        rig.until(lambda: "errorstat_OOM" in rig.redis.client.info("errorstats"), "a refused write")
        time.sleep(1)
    assert bodies(rig, calls) == [all_ok(calls)]


def test_approvals_and_their_chords_outlast_a_restart_of_everything_and_every_celery_expiry(rig, app):
    app.conf.update(result_expires=3, result_chord_expires=3)
    worker, load = rig.worker(), rig.load
    calls = [load.call("once"), load.call("gated", amount=502)]
    send_chord(rig, app, calls)
    sent = load.send([load.call("once"), load.call("gated", amount=502)], then=True)
    rig.until(lambda: rig.fleet.approvals.count() == 2, "the approvals")
    rig.until(lambda: rig.redis.client.keys("celery-taskset-meta-*.j"), "the first call to be counted")
    rig.kill(worker)
    faults.restart_redis(rig, 4)
    rig.worker()
    load.start()
    assert rig.statuses(sent) == ["ok", "ok"]
    load.stop()
    assert bodies(rig, calls) == [all_ok(calls)]
    rig.check()


def test_a_header_message_that_a_worker_took_and_never_stored_comes_again(rig, app):
    victim, calls = rig.worker("die_before_storing"), [rig.load.call("once") for _ in range(2)]
    send_chord(rig, app, calls)
    replace_when_dead(rig, victim)
    assert bodies(rig, calls) == [all_ok(calls)]
