import json
import sys
from datetime import UTC, datetime

import celery
import pytest

from tests.processes import RedisServer, Worker, wait_until
from tests.shop_celery import make_app
from tests.tools import call
from toolfleet import celery_app

MIXED = [
    call("refund", order_id="A", amount=500),
    call("misbehave", how="bare"),
    call("strict", until="never"),
    {"name": "echo", "arguments": "{"},
    call("nothing"),
    call("echo", value=2**70),
]
GATHERED = [["ok", "refunded 500"], ["error", None], ["timeout", None], ["invalid", None], ["invalid", None]]
GATHERED.append(["ok", 2**70])
PREFIXED = {
    "broker_transport_options": {"global_keyprefix": "shop:"},
    "result_backend_transport_options": {"global_keyprefix": "shop:"},
}


def start_shop(site, url, **conf):
    """The user's app, with a stock Celery worker of its own."""
    options = {"url": url, "queue": f"shop-{site.namespace}", **conf}
    queues = f"{options['queue']},{options['queue']}-routed"
    command = [
        sys.executable,
        "-m",
        "celery",
        "-A",
        "tests.shop_celery",
        "worker",
        "-P",
        "solo",
        "-Q",
        queues,
    ]
    command += ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    worker = Worker(command, site.folder / "shop.log", site.env() | {"SHOP": json.dumps(options)})
    site.workers.append(worker)
    return make_app(**options)


@pytest.fixture
def shop(site):
    with start_shop(site, site.url) as app:
        site.worker()
        yield app


def approve_the_refund(fleet):
    wait_until(fleet.approvals.pending)[0].approve(by="desk-1")


@pytest.mark.parametrize(
    ("db", "conf"), [(0, {}), (0, PREFIXED), (3, {})], ids=["plain", "prefixed", "other db"]
)
def test_the_body_runs_once_with_ordered_results_both_ways(site, db, conf):
    app = start_shop(site, f"{site.url[:-1]}{db}", **conf)
    site.worker()
    fleet = site.fleet()

    body = app.tasks["shop.gather"].s()
    answer = body.freeze()
    batch = fleet.submit(MIXED, then=body, key="turn-1")
    wait_until(
        lambda: batch.status().counts.keys() == {"awaiting_approval", "error", "timeout", "invalid", "ok"}
    )
    assert site.entries("body") == []
    approve_the_refund(fleet)
    assert answer.get(60) == GATHERED
    fleet.submit(MIXED, then=body, key="turn-1")

    answer = celery.chord([fleet.signature(c, app=app) for c in MIXED], app.tasks["shop.gather"].s()).delay()
    approve_the_refund(fleet)
    assert answer.get(60) == GATHERED
    assert (len(site.entries("body")), len(site.entries("refund"))) == (2, 2)


def test_a_chord_works_inside_a_chain_and_beside_the_apps_own_tasks(site, shop):
    fleet, wrap, gather = site.fleet(), shop.tasks["shop.wrap"], shop.tasks["shop.gather"]
    header = [fleet.signature(call("add", a=1, b=2), app=shop), wrap.si(4)]
    answer = celery.chain(wrap.s(), celery.chord(header, gather.s()), wrap.s()).delay()
    assert answer.get(60)["value"] == [["ok", 3], ["theirs", 4]]

    step = fleet.signature(call("context"), app=shop, identity="customer-7")
    assert (step | wrap.s()).delay().get(60)["value"]["value"]["identity"] == "customer-7"


def test_then_may_be_a_chain_and_follows_the_apps_routes(site, shop):
    fleet, routed = site.fleet(), shop.signature("shop.routed")
    chain = shop.tasks["shop.gather"].s() | shop.tasks["shop.wrap"].s()
    answers = chain.freeze(), routed.freeze()
    fleet.submit([call("echo", value=1)], then=chain)
    fleet.submit([], then=routed)
    assert [answer.get(60) for answer in answers] == [
        {"status": "theirs", "value": [["ok", 1]]},
        f"shop-{site.namespace}-routed",
    ]


def test_a_stock_chord_outlives_its_expiry_while_a_call_waits(site, redis_server):
    app = start_shop(site, site.url, result_chord_expires=3)
    site.worker()
    fleet = site.fleet()
    assert app.tasks["shop.wrap"].delay().get(60)
    header = [app.tasks["shop.wrap"].si(1), fleet.signature(MIXED[0], app=app)]
    answer = celery.chord(header, app.tasks["shop.gather"].s()).delay()
    redis_server.client.set(f"{site.namespace}-clock", 1, px=4500)
    wait_until(lambda: not redis_server.client.exists(f"{site.namespace}-clock"))
    approve_the_refund(fleet)
    assert answer.get(60) == [["theirs", 1], ["ok", "refunded 500"]]


def test_a_plain_celery_app_submits_a_batch(site, shop):
    def send(*args, **kwargs):
        return shop.send_task("toolfleet.submit", args, kwargs, queue=site.namespace)

    calls = [call("send_email", to="a"), call("context")]
    results = send(calls, identity="customer-7", key="k").get(60)
    assert [results[0]["content"], results[1]["value"]["identity"]] == ["sent to a", "customer-7"]
    assert send(calls, {"identity": "customer-7", "key": "k"}).get(60) == results
    assert site.entries("email") == ["email a"]

    body = shop.tasks["shop.gather"].s().set(queue=shop.conf.task_default_queue)
    answer = body.freeze()
    send(calls=[call("echo", value=1)], then=body)
    assert answer.get(60) == [["ok", 1]]
    with pytest.raises(ValueError, match="timeout must be"):
        send(calls, timeout=-1).get(60)


def test_countdown_priority_expiry_and_revoke_mean_what_they_do_in_celery(site, shop):
    fleet = site.fleet()

    def send(tool_call, **options):
        return fleet.signature(tool_call, app=shop).apply_async(**options)

    now = send(call("echo"), priority=9, compression="gzip").get(60)
    later = send(call("echo"), eta=datetime.fromtimestamp(now["finished_at"] + 1, UTC)).get(60)
    assert later["submitted_at"] >= now["finished_at"] + 0.999
    assert send(call("send_email", to="a"), expires=-1).get(60)["status"] == "cancelled"

    waiting = send(MIXED[0])
    wait_until(fleet.approvals.pending)
    control = celery_app([], site.url, namespace=site.namespace).control
    wait_until(lambda: control.revoke(waiting.id, reply=True, limit=1))
    # Celery marks the task as revoked at once. Its call's result follows, so that a chord can complete.
    wait_until(lambda: shop.backend.get_task_meta(waiting.id, cache=False)["status"] == "SUCCESS")
    assert shop.AsyncResult(waiting.id).result["status"] == "cancelled"
    assert fleet.approvals.history()[0].status == "cancelled"
    assert site.entries("email") == site.entries("refund") == []


def test_a_message_that_is_not_ours_harms_no_other(site, shop, redis_server):
    redis_server.client.lpush(site.namespace, "not a message")
    stray = shop.send_task("shop.wrap", queue=site.namespace)
    with pytest.raises(ValueError, match="has no task"):
        stray.get(60)
    assert site.fleet().signature(call("echo", value=1), app=shop).delay().get(60)["value"] == 1


def test_a_signature_needs_no_app_of_the_users(fleet):
    assert (
        fleet.signature(call("add", a=1, b=2), app=celery.Celery(set_as_current=False))
        .delay()
        .get(60)["value"]
        == 3
    )


def test_a_body_on_another_redis_is_refused_rather_than_lost(site, tmp_path):
    other = RedisServer(tmp_path / "other")
    try:
        with make_app(other.url, "shop") as app, pytest.raises(ValueError, match="on the fleet's Redis"):
            site.fleet().submit([call("echo")], then=app.tasks["shop.gather"].s())
    finally:
        other.kill()
