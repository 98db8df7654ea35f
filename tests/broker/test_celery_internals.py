"""Holds what toolfleet assumes of Celery's Redis backend against the installed version."""

import json

import celery
import pytest
from celery.app.task import Context
from kombu.utils.json import dumps, loads

from tests.processes import wait_until
from tests.shop_celery import make_app
from toolfleet_broker.celery import internals
from toolfleet_broker.ledger.followups import AppSettings, TaskAnswer, Then, Webhook, read_followup
from toolfleet_broker.ledger.followups import TaskRequest as Request


@pytest.fixture
def app(site):
    with make_app(site.url, f"shop-{site.namespace}") as app:
        yield app


def test_a_result_is_stored_as_celery_stores_it(app, site, redis_server):
    lineage = {"id": site.namespace, "group": "g", "parent_id": "p"}
    app.backend.store_result(site.namespace, [1], "SUCCESS", request=Context(lineage))
    theirs = json.loads(redis_server.client.get(internals.RESULT_KEY_PREFIX + site.namespace))
    ours = json.loads(internals.encode_result(Request(**lineage), "SUCCESS", [1]))
    assert ours | {"date_done": ""} == theirs | {"date_done": ""}
    finished, pending = internals.read_finished(app, [site.namespace, "pending"])
    assert (finished["result"], pending) == ([1], None)


def test_a_chord_is_counted_in_the_keys_that_celery_uses(app, site, redis_server):
    backend, client, group = app.backend, redis_server.client, site.namespace
    backend.set_chord_size(group, 2)
    backend.add_to_chord(group, None)
    request = Context(id="t", group=group, group_index=1, chord=app.signature("body"))
    backend.on_chord_part_return(request, "SUCCESS", [1])
    key, part = backend.get_key_for_group(group).decode(), internals.Part("t", "SUCCESS", [1])
    assert {each.removeprefix(key) for each in client.keys(f"{key}*")} - {".d"} == {".j", ".s", ".t"}
    assert client.mget(f"{key}.s", f"{key}.t") == ["2", "1"]
    ((stored, score),) = client.zrange(f"{key}.j", 0, -1, withscores=True)
    assert (json.loads(stored), score) == (json.loads(internals.encode_part(part)), 1)
    assert internals.decode_part(backend, stored.encode()) == part


def test_a_literal_passes_through_kombus_json():
    odd = [{"__type__": "order", "__value__": 7}]
    with pytest.raises(ValueError, match="Unsupported type"):
        loads(dumps(odd))
    assert loads(dumps(internals.as_literal(odd)))[0]["__value__"] == 7


def test_a_backend_whose_subscriptions_were_dropped_can_subscribe_again(app, redis_server):
    def listeners(task: celery.result.AsyncResult):
        return redis_server.client.pubsub_numsub(internals.RESULT_KEY_PREFIX + task.id)[0][1]

    for _ in range(2):
        task = app.send_task("shop.wrap")
        wait_until(lambda: listeners(task))  # noqa: B023
        internals.drop_result_subscriptions(app)
        wait_until(lambda: not listeners(task))  # noqa: B023


@pytest.mark.parametrize(
    ("stored", "followup"),
    [
        ('{"kind":"then","signature":"{}","home":{"queue":"shop"}}', Then("{}", AppSettings(queue="shop"))),
        (
            '{"kind":"task","request":"{}","home":{"backend":{"db":3},"problem":"x"},"single":true}',
            TaskAnswer("{}", AppSettings(backend={"db": 3}), single=True),
        ),
        ('{"kind":"webhook","url":"u"}', Webhook("u")),
        ('{"kind":"webhook","approval":"a","url":"u"}', Webhook("u", approval="a")),
    ],
)
def test_the_followups_of_format_1_are_read(stored, followup):
    assert read_followup(stored) == followup
