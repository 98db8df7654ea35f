"""What follows a batch: `then`, and the body of a stock Celery chord."""

import random
import sys
import time

import celery
import pytest

from tests.chaos import faults
from tests.chaos.checker import read_bodies
from tests.chaos.rig import TOOLS
from tests.leaks import leaked_keys
from tests.processes import RedisServer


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


def start_mutant(rig, name, url=None):
    command = [sys.executable, "-m", "tests.chaos.chord_mutants", name, "worker", TOOLS]
    return rig.site.worker(command=command, url=url or rig.redis.url, **rig.timing)


def replace_when_dead(rig, victim):
    rig.harmed.add(victim.pid)
    assert victim.process.wait(30) == -9
    rig.worker()


@pytest.mark.parametrize("mutant", ["die_before_publishing", "die_after_publishing"])
def test_then_is_sent_once_through_a_kill_after_the_last_result(rig, mutant):
    victim = start_mutant(rig, mutant)
    sent = rig.load.send([rig.load.call("once") for _ in range(3)], then=True)
    replace_when_dead(rig, victim)
    rig.check()
    assert read_bodies(rig.redis.client, rig.load.bodies) == [[sent.results.to_dicts(), sent.key]]


@pytest.mark.parametrize("step", ["counting", "publishing"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_stock_chords_body_is_sent_once_through_a_kill_after_the_last_result(rig, app, when, step):
    victim, calls = start_mutant(rig, f"die_{when}_{step}"), [rig.load.call("once")]
    send_chord(rig, app, calls)
    replace_when_dead(rig, victim)
    assert bodies(rig, calls) == [all_ok(calls)]


@pytest.mark.parametrize("ordered", [True, False], ids=["sorted set", "list"])
@pytest.mark.parametrize("request_has", [b'"answers"', b'"list":"bodies"'], ids=["counting", "publishing"])
def test_a_stock_chords_body_is_sent_once_through_a_lost_reply(rig, app, request_has, ordered):
    app.conf.result_backend_transport_options["result_chord_ordered"] = ordered
    worker, calls = rig.worker(), [rig.load.call("once") for _ in range(3)]
    lost = worker.link.lose_reply(request=request_has)
    send_chord(rig, app, calls)
    assert [sorted(body) for body in bodies(rig, calls)] == [sorted(all_ok(calls))]
    assert lost.is_set()


def test_without_its_mark_a_lost_reply_publishes_the_body_twice(rig, app):
    start_mutant(rig, "forget_publishing", rig.link.url)
    rig.link.lose_reply(request=b'"list":"bodies"')
    send_chord(rig, app, calls := [rig.load.call("once")])
    assert bodies(rig, calls) == [all_ok(calls)] * 2


def test_every_stock_chord_gets_one_body_while_replies_are_lost_at_random(rig, app):
    worker, pick, calls, expected = rig.worker(), random.Random(1), [], set()
    for _ in range(20):
        lost = worker.link.lose_reply(
            request=pick.choice([b'"answers"', b'"handled"', b'"followup"', b"EVALSHA"])
        )
        while not lost.is_set():
            send_chord(rig, app, header := [rig.load.call("once") for _ in range(pick.randint(2, 4))])
            calls += header
            expected.add(tuple(all_ok(header)))
            lost.wait(0.05)
    assert sorted(map(tuple, bodies(rig, calls))) == sorted(expected)


def test_a_stock_chords_body_waits_while_redis_is_full(rig, app):
    rig.worker()
    send_chord(rig, app, calls := [rig.load.call("once", until=rig.latch) for _ in range(2)])
    rig.until(lambda: len(rig.journal.find("start")) == 2, "the starts")
    with faults.out_of_memory(rig):
        rig.release()
        rig.until(lambda: "errorstat_OOM" in rig.redis.client.info("errorstats"), "a refused write")
    assert bodies(rig, calls) == [all_ok(calls)]


def test_stock_chords_complete_when_the_primary_changes_behind_one_address(rig, app, tmp_path):
    worker, old = rig.worker(), rig.redis
    send_chord(rig, app, first := [rig.load.call("once")])
    assert bodies(rig, first) == [all_ok(first)]
    send_chord(rig, app, calls := [rig.load.call("once", until=rig.latch) for _ in range(2)])
    rig.until(lambda: len(rig.journal.find("start")) == 3, "the starts")
    old.client.config_set("repl-diskless-sync-delay", 0)
    new = RedisServer(tmp_path / "new", "--replicaof", "127.0.0.1", old.port)
    try:
        rig.until(
            lambda: old.client.info("replication").get("slave0", {}).get("state") == "online", "a replica"
        )
        worker.link._target = ("127.0.0.1", new.port)  # Open connections stay with the old one.
        old.client.execute_command("FAILOVER")
        rig.until(lambda: new.client.role()[0] == "master", "the failover")
        rig.release()
        rig.until(lambda: new.client.llen("bodies") == 2, "the body")
        sent = [
            [(each["id"], each["status"]) for each in body] for (body,) in read_bodies(new.client, "bodies")
        ]
        assert sorted(sent) == sorted([all_ok(first), all_ok(calls)])
    finally:
        new.kill()


def test_doubled_header_messages_make_one_run_and_one_body(rig, app):
    client, queue, calls = rig.redis.client, rig.site.namespace, [rig.load.call("once") for _ in range(3)]
    send_chord(rig, app, calls)
    client.lpush(queue, *client.lrange(queue, 0, -1))
    rig.worker(), rig.worker()
    rig.until(lambda: not client.exists(queue, f"{queue}:messages"), "the messages to be taken")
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


@pytest.mark.parametrize("mutant", ["die_before_storing", "die_after_storing"])
def test_a_header_message_that_a_dead_worker_took_comes_again(rig, app, mutant):
    victim, calls = start_mutant(rig, mutant), [rig.load.call("again")]
    send_chord(rig, app, calls)
    replace_when_dead(rig, victim)
    rig.until(lambda: rig.redis.client.exists("bodies"), "the body")
    rig.until(lambda: not leaked_keys(rig.redis.client, rig.site.namespace), "the message to be dealt with")
    assert [[each["status"] for each in body] for (body,) in read_bodies(rig.redis.client, "bodies")] == [
        ["ok"]
    ]
