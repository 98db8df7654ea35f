"""`from_celery_task`. tests/heavy/test_rabbitmq.py has it on a worker, with another broker and a timeout."""

import asyncio
import base64
import json
import os
import signal
import threading

import pytest

from tests.processes import RedisServer, Site, wait_until
from tests.shop_celery import make_app
from tests.tools import call, context
from tests.worker.shops import shared_shop, start_worker_that_knows
from toolfleet import Fleet, RunContext, ToolAuth, execute_tool_calls, from_celery_task


@pytest.fixture
def shop(served):
    return shared_shop(served)


def test_the_tasks_signature_and_docstring_give_the_schema(site):
    tool = from_celery_task(make_app(site.url, "shop").tasks["shop.quote"])
    function = tool.schema()["function"]
    assert (function["name"], function["description"]) == ("quote", "Price a stay.")
    assert list(function["parameters"]["properties"]) == ["nights", "arrival"]
    assert function["parameters"]["properties"]["nights"] == {
        "type": "integer",
        "description": "How long it is.",
    }


def test_it_runs_on_the_apps_own_worker_with_validated_arguments(shop):
    tool = from_celery_task(shop.tasks["shop.quote"], name="price")
    priced = asyncio.run(tool.execute(nights="2", arrival="2027-01-04"))
    assert (priced["price"], priced["weekday"]) == (160, 0)
    assert priced["pid"] != os.getpid()
    ctx = RunContext(batch_id="of-another-tool")
    assert [asyncio.run(tool.execute(ctx, nights=nights))["price"] for nights in (1, 3)] == [80, 240]
    failed, invalid = asyncio.run(execute_tool_calls([call("price", nights=0), call("price")], [tool]))
    assert "ValueError: a stay takes a night" in failed
    assert "nights" in invalid


def test_a_revoked_task_keeps_its_unique_values_since_it_may_have_begun(site, redis_server):
    app = make_app(site.url, f"shop-{site.namespace}")
    tool = from_celery_task(app.tasks["shop.quote"], unique_by=["nights"], timeout=30)
    with Fleet.local([tool]) as fleet:
        batch = fleet.submit([call("quote", nights=1)])
        sent = json.loads(redis_server.client.brpop(app.conf.task_default_queue, 30)[1])["headers"]["id"]
        app.backend.mark_as_revoked(sent)
        assert "was revoked" in batch.wait(30)[0].content
        (repeat,) = fleet.run([call("quote", nights=1)])
    assert repeat.duplicate_of == f"{batch.id}:0"


def test_an_eager_app_runs_it_here(site):
    tool = from_celery_task(make_app(site.url, "shop", task_always_eager=True).tasks["shop.quote"])
    assert asyncio.run(tool.execute(nights=1))["pid"] == os.getpid()


def test_waiting_calls_share_one_thread_and_leave_no_subscription(shop, redis_server, tmp_path):
    tool, client = from_celery_task(shop.tasks["shop.wait_for_file"]), redis_server.client

    async def run():
        threads, channels = threading.active_count(), set(client.pubsub_channels("celery-task-meta-*"))
        waiting = asyncio.gather(*(tool.execute(until=str(tmp_path / "go")) for _ in range(30)))
        queue = shop.conf.task_default_queue
        await asyncio.to_thread(wait_until, lambda: client.llen(queue) >= 20)
        assert threading.active_count() <= threads + 2
        (tmp_path / "go").touch()
        assert [each["value"] for each in await waiting] == ["waited"] * 30
        assert set(client.pubsub_channels("celery-task-meta-*")) <= channels

    asyncio.run(run())


def serve_quote(site):
    """Returns the queue of the tool's task, which no worker takes."""
    queue = f"shop-{site.namespace}"
    (site.folder / "shop_tools.py").write_text(
        "import os\n"
        "from tests.shop_celery import app\n"
        "from toolfleet import from_celery_task\n"
        "async def runner_pid(): return os.getpid()\n"
        "quote = from_celery_task(app.tasks['shop.quote'])\n"
        "tools = [quote, quote.replace(name='requote', idempotent=True), runner_pid]\n"
    )
    start_worker_that_knows(site, "shop_tools:tools", url=site.url, queue=queue)
    return queue


def test_an_attempt_that_redis_forgot_does_not_lend_its_task_id_to_the_next(tmp_path):
    server = RedisServer(tmp_path / "redis")
    site = Site(server.url, tmp_path)
    try:
        site.fleet().submit([call("requote", nights=1)])
        server.client.save()
        queue = serve_quote(site)
        first = json.loads(server.client.brpop(queue, 30)[1])["headers"]["id"]
        server.kill()
        server.start()
        assert json.loads(wait_until(lambda: server.client.rpop(queue)))["headers"]["id"] != first
    finally:
        site.close()
        server.kill()


def test_the_task_of_a_runner_that_dies_is_revoked(site, redis_server):
    client, queue, fleet = redis_server.client, serve_quote(site), site.fleet()
    pid = fleet.run([call("runner_pid")])[0].value
    batch = fleet.submit([call("quote", nights=1)])
    sent = json.loads(client.brpop(queue, 30)[1])["headers"]["id"]
    with client.pubsub(ignore_subscribe_messages=True) as broadcasts:
        broadcasts.psubscribe("*celery.pidbox*")
        os.kill(pid, signal.SIGKILL)
        assert batch.wait(60)[0].status == "lost"
        command = json.loads(base64.b64decode(json.loads(wait_until(broadcasts.get_message)["data"])["body"]))
    assert (command["method"], command["arguments"]["task_id"]) == ("revoke", sent)


def test_a_task_that_cannot_be_a_tool_is_refused_at_once(site):
    app = make_app(site.url, "shop")
    with pytest.raises(ValueError, match="result is not kept"):
        from_celery_task(make_app(site.url, "shop", task_ignore_result=True).tasks["shop.quote"])
    with pytest.raises(ValueError, match="would cross its broker"):
        from_celery_task(app.tasks["shop.quote"], auth=ToolAuth(credential_provider=lambda ctx: "token"))
    with pytest.raises(ValueError, match="`ctx` is injected"):
        from_celery_task(app.task(shared=False)(context))
    with pytest.raises(TypeError, match="takes a Celery task"):
        from_celery_task(app.tasks["shop.quote"].s())
