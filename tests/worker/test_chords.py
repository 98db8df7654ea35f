"""Chords, both ways: a batch's `then`, and Celery's own canvas over tool signatures."""

import celery
import pytest
from celery.app.task import Context
from celery.exceptions import ChordError

from tests.leaks import leaked_keys
from tests.processes import RedisServer, wait_until
from tests.shop_celery import make_app
from tests.tools import call
from tests.worker.shops import PREFIXED, revoke, shared_shop, start_shop, start_worker_that_knows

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


@pytest.fixture
def shop(served):
    return shared_shop(served)


def approve_the_refund(fleet):
    wait_until(fleet.approvals.pending)[0].approve(by="desk-1")


@pytest.mark.parametrize(("db", "conf"), [(0, {}), (3, PREFIXED)], ids=["plain", "prefixed, in another db"])
def test_the_body_runs_once_with_ordered_results_both_ways(served, fleet, shop, db, conf):
    site, app = served, start_shop(served, f"{served.url[:-1]}{db}", **conf) if db else shop
    body = app.tasks["shop.gather"].s()
    answer = body.freeze()
    batch = fleet.submit(MIXED, then=body, key=f"turn-{db}")
    wait_until(
        lambda: batch.status().counts.keys() == {"awaiting_approval", "error", "timeout", "invalid", "ok"}
    )
    assert site.entries("body") == []
    approve_the_refund(fleet)
    assert answer.get(60) == GATHERED
    fleet.submit(MIXED, then=body, key=f"turn-{db}")

    answer = celery.chord([fleet.signature(c, app=app) for c in MIXED], app.tasks["shop.gather"].s()).delay()
    approve_the_refund(fleet)
    assert answer.get(60) == GATHERED
    assert (len(site.entries("body")), len(site.entries("refund"))) == (2, 2)

    # Here it is the app's own worker that sends the call.
    step = fleet.signature(call("echo", value=1), app=app)
    assert (app.tasks["shop.wrap"].s() | step).delay().get(60)["value"] == 1


def test_a_chord_works_inside_a_chain_and_beside_the_apps_own_tasks(fleet, shop):
    wrap, gather = shop.tasks["shop.wrap"], shop.tasks["shop.gather"]
    header = [fleet.signature(call("add", a=1, b=2), app=shop), wrap.si(4)]
    answer = celery.chain(wrap.s(), celery.chord(header, gather.s()), wrap.s()).delay()
    assert answer.get(60)["value"] == [["ok", 3], ["theirs", 4]]

    step = fleet.signature(call("context"), app=shop, identity="customer-7")
    assert (step | wrap.s()).delay().get(60)["value"]["value"]["identity"] == "customer-7"


def test_then_may_be_a_chain_and_follows_the_apps_routes(fleet, shop):
    routed = shop.signature("shop.routed")
    chain = shop.tasks["shop.gather"].s() | shop.tasks["shop.wrap"].s()
    answers = chain.freeze(), routed.freeze()
    fleet.submit([call("echo", value=1)], then=chain)
    fleet.submit([], then=routed)
    assert [answer.get(60) for answer in answers] == [
        {"status": "theirs", "value": [["ok", 1]]},
        f"{shop.conf.task_default_queue}-routed",
    ]


def test_a_signature_needs_no_app_of_the_users(fleet):
    assert fleet.signature(call("add", a=1, b=2)).delay().get(60)["value"] == 3
    assert (
        fleet.signature(call("add", a=1, b=2), app=celery.Celery(set_as_current=False))
        .delay()
        .get(60)["value"]
        == 3
    )


def test_the_users_worker_sends_the_body_when_its_task_ends_last(fleet, shop, redis_server, tmp_path):
    header = [
        shop.tasks["shop.wait_for_file"].si(str(tmp_path / "go")),
        fleet.signature(call("echo"), app=shop),
    ]
    answer = celery.chord(header, shop.tasks["shop.gather"].s()).delay()
    parts = f"celery-taskset-meta-{answer.parent.id}.j"
    wait_until(lambda: redis_server.client.exists(parts))
    (tmp_path / "go").touch()
    assert answer.get(60) == [["theirs", "waited"], ["ok", None]]


def test_a_failed_task_of_the_users_fails_the_chord_when_a_call_ends_last(served, fleet, shop, redis_server):
    header = [shop.tasks["shop.quote"].si(0), fleet.signature(MIXED[0], app=shop)]
    body = shop.tasks["shop.gather"].s().on_error(shop.signature("shop.alarm"))
    answer = celery.chord(header, body).delay()
    wait_until(lambda: redis_server.client.exists(f"celery-taskset-meta-{answer.parent.id}.j"))
    approve_the_refund(fleet)
    wait_until(lambda: shop.AsyncResult(answer.id).failed())
    with pytest.raises(ChordError, match="a stay takes a night"):
        shop.AsyncResult(answer.id).get(60)
    assert wait_until(lambda: served.entries("alarm")) == [f"alarm {answer.id}"]
    assert served.entries("body") == []


def test_a_header_with_a_group_in_it_keeps_its_shape_and_outlasts_its_tasks_results(
    fleet, shop, redis_server
):
    first, before, second = (fleet.signature(call("echo", value=value), app=shop) for value in (1, 0, 2))
    header = [first, before | celery.group(second, fleet.signature(MIXED[0], app=shop))]
    answer = celery.chord(header, shop.tasks["shop.wrap"].s()).delay()
    client, key = redis_server.client, f"celery-taskset-meta-{answer.parent.id}"
    wait_until(lambda: client.zcard(f"{key}.j") == 2)
    assert client.delete(f"celery-task-meta-{answer.parent.results[0].id}")  # It expires, or is evicted.
    client.set(f"{key}.s", 2, ex=86400)  # As a worker on Celery 5.6 does if it sends the inner group.
    approve_the_refund(fleet)
    outer, inner = answer.get(60)["value"]
    assert [each["value"] for each in (outer, *inner)] == [1, 2, "refunded 500"]


def test_a_value_that_looks_like_one_of_kombus_types_reaches_the_body(fleet, shop):
    odd, body = {"__type__": "order", "__value__": 7}, shop.tasks["shop.gather"].s()
    answer = body.freeze()
    fleet.submit([call("echo", value=[odd])], then=body)
    assert answer.get(60) == [["ok", [odd | {"__literal__": True}]]]


@pytest.mark.parametrize("ordered", [True, False])
def test_a_chord_whose_parts_are_evicted_and_begun_anew_between_two_checks_fails(
    served, fleet, redis_server, ordered
):
    client, options = redis_server.client, {"result_chord_ordered": ordered}
    with make_app(served.url, "unserved", result_backend_transport_options=options) as app:
        calls = [fleet.signature(each, app=app) for each in (call("echo"), MIXED[0])]
        answer = celery.chord([*calls, app.tasks["shop.wrap"].s()], app.tasks["shop.gather"].s()).delay()
        parts = f"celery-taskset-meta-{answer.parent.id}.j"
        wait_until(lambda: client.exists(parts))
        anew = client.pipeline().delete(parts)  # Then the user's task ends.
        if ordered:  # As Celery 5.5 counts it.
            anew.zadd(parts, {"theirs": 2})
        else:
            anew.rpush(parts, "theirs").sadd(parts.replace(".j", ".d"), "theirs")
        anew.execute()
        approve_the_refund(fleet)
        error = wait_until(lambda: app.backend.get_task_meta(answer.id, cache=False)["result"])
    assert isinstance(error, ChordError)
    client.delete("unserved")


@pytest.mark.parametrize(
    "around",
    [
        lambda step, wrap: step | wrap.s(),
        lambda step, wrap: celery.chord([step, wrap.s()], wrap.s()),
        lambda step, wrap: celery.chord([step | wrap.s(), wrap.s()], wrap.s() | wrap.s()),
        lambda step, wrap: step | celery.group(wrap.s(), wrap.s()) | wrap.s(),
    ],
    ids=["a chain", "a chord", "a chain in a chord", "a chain with a chord"],
)
def test_a_call_keeps_a_chord_that_waits_for_what_it_is_in(fleet, shop, redis_server, around):
    wrap, client = shop.tasks["shop.wrap"], redis_server.client
    answer = celery.chord([around(fleet.signature(MIXED[0], app=shop), wrap), wrap.s()], wrap.s()).delay()
    wait_until(lambda: client.ttl(f"celery-taskset-meta-{answer.parent.id}.j") == -1)
    approve_the_refund(fleet)
    assert "refunded 500" in str(answer.get(60))


def test_a_call_in_a_countdown_keeps_what_the_users_tasks_add_meanwhile(site, redis_server):
    site.worker(runners=1)
    client = redis_server.client
    with make_app(site.url, site.namespace + "-bodies", result_expires=15) as app:
        later = site.fleet().signature(call("echo"), app=app).set(countdown=3600, task_id="later")
        body = app.tasks["shop.gather"].s()
        group = celery.chord([later, app.tasks["shop.wrap"].s()], body).delay().parent.id
        wait_until(lambda: client.exists(f"{site.namespace}:chord:celery-taskset-meta-{group}"))
        request = Context(id="theirs", group=group, group_index=1, chord=body)
        app.backend.on_chord_part_return(request, "SUCCESS", None)
        wait_until(lambda: client.ttl(f"celery-taskset-meta-{group}.j") == -1)
    revoke(site, "later")
    wait_until(lambda: client.llen(app.conf.task_default_queue) == 2)  # The user's task, and the body.
    wait_until(lambda: not leaked_keys(client, site.namespace))


def test_a_size_that_is_overwritten_before_any_task_has_ended_is_no_loss(fleet, shop, redis_server):
    answer = celery.chord([fleet.signature(MIXED[0], app=shop)], shop.tasks["shop.gather"].s()).delay()
    client, key = redis_server.client, f"celery-taskset-meta-{answer.parent.id}"
    wait_until(lambda: client.exists(f"{fleet.settings.namespace}:chord:{key}"))
    client.set(f"{key}.s", 1, ex=86400)  # As a worker on Celery 5.6 does if it sends an inner group.
    approve_the_refund(fleet)
    assert answer.get(60) == GATHERED[:1]


@pytest.mark.parametrize(
    ("conf", "problem"),
    [({"accept_content": ["pickle"]}, "accept_content"), ({"task_protocol": 1}, "task_protocol=2")],
)
def test_an_app_that_could_not_read_the_messages_is_refused_at_once(site, conf, problem):
    with make_app(site.url, "shop", **conf) as app:
        with pytest.raises(ValueError, match=problem):
            site.fleet().submit([call("echo")], then=app.tasks["shop.gather"].s())
        with pytest.raises(ValueError, match=problem):
            site.fleet().signature(call("echo"), app=app)


def test_a_chord_whose_results_are_out_of_the_workers_reach_is_refused_at_once(site):
    with make_app(site.url, "shop", backend="cache+memory://") as app:
        wrap = app.tasks["shop.wrap"]
        with pytest.raises(ValueError, match="must keep its results"):
            site.fleet().submit([], then=celery.chord([wrap.s(), wrap.s()], wrap.s()))
        with pytest.raises(ValueError, match="must keep its results"):
            site.fleet().signature(call("echo"), app=app)


def test_a_body_on_another_redis_is_refused_until_a_worker_knows_its_app(site, tmp_path):
    other = RedisServer(tmp_path / "other")
    try:
        with make_app(other.url, "shop") as app:
            body, fleet = app.tasks["shop.gather"].s(), site.fleet()
            with pytest.raises(ValueError, match="TOOLFLEET_CELERY_APPS"):
                fleet.submit([call("echo")], then=body)
            with pytest.raises(ValueError, match="must use the fleet's Redis as its broker"):
                fleet.signature(call("echo"), app=app)
            start_worker_that_knows(site, url=other.url, queue="shop")
            fleet.submit([call("echo")], then=body)
            wait_until(lambda: other.client.llen("shop") == 1)
    finally:
        other.kill()
