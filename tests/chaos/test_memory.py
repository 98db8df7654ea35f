"""A Redis that fills up stays within its bounds, drops nothing, and still obeys its operator."""

import re
import socket
import time
from contextlib import suppress

import pytest

from tests.chaos.rig import Rig
from tests.leaks import leaked_keys
from tests.processes import RedisServer
from toolfleet import FleetFull
from toolfleet_broker.client.background import wait_for

MIB = 1 << 20
TOOLS = """
import asyncio, pathlib
from tests.chaos.journal import Entry
from tests.tools import note
from toolfleet import tool

async def large(ctx, until: str):
    note(str(Entry.now("start", f"large{ctx.index}")))
    while not pathlib.Path(until).exists():
        await asyncio.sleep(0.05)
    return "x" * 1_000_000

async def small():
    return 1

@tool(unique_by=["order"])
async def once(ctx, order: int, until: str):
    return await large(ctx, until)

@tool(approver="pause")
async def publish(text: str):
    return 1

registry = [large, small, once, publish]
"""


def fill_past_maxmemory(rig, calls, most, **settings):
    """Has every call return 1 MB at once. Returns their batch and the worker, once that holds back."""
    (rig.site.folder / "large.py").write_text(TOOLS)
    worker = rig.site.worker("large:registry", **settings)
    kept = rig.fleet.run([{"name": "small"}], key="kept")
    batch = rig.fleet.submit([{"name": "large", "arguments": {"until": rig.latch}}] * calls)
    rig.until(lambda: len(rig.journal.find("start")) == calls, "the starts")
    queued = rig.fleet.submit([{"name": "small"}], deadline=600, approver="pause")
    rig.release()
    rig.until(lambda: rig.redis.client.info("memory")["used_memory"] > 1.2 * most, "Redis to fill")
    return worker, batch, queued, kept


def redis_with(folder, most):
    return RedisServer(folder / "redis", "--maxmemory", most, "--maxmemory-policy", "volatile-lru")


def test_results_wait_with_their_worker_until_there_is_room(tmp_path):
    most = 32 * MIB
    with Rig(tmp_path, redis=redis_with(tmp_path, most)) as rig:
        _, batch, queued, kept = fill_past_maxmemory(rig, 120, most)
        with pytest.raises(FleetFull, match="out of memory"):
            rig.fleet.submit([{"name": "small"}])

        async def explain():
            return (await rig.fleet.aio.ledger.server.memory()).explain()

        assert re.search(rf"hold back.*largest batches are {batch.id} \(\d\d", wait_for(explain()))
        queued.cancel()
        assert queued.wait(30)[0].status == "cancelled"
        assert list(rig.fleet.batch(kept.batch_id).wait(30)) == list(kept)
        assert not wait_for(batch.aio.summary()).done
        assert rig.redis.client.info("memory")["used_memory_peak"] < 1.5 * most

        rig.redis.client.config_set("maxmemory", 0)
        assert {(result.status, len(result.value)) for result in batch.wait(90)} == {("ok", 1_000_000)}
        assert len(rig.journal.find("start")) == 120


@pytest.mark.parametrize("orders", [1, 16])
def test_the_repeats_of_large_results_stay_within_the_bound(tmp_path, orders):
    """One result goes to many repeats that waited for it, or many go to repeats that come later."""
    most = 32 * MIB
    with Rig(tmp_path, redis=redis_with(tmp_path, most)) as rig:
        (rig.site.folder / "large.py").write_text(TOOLS)
        rig.site.worker("large:registry", runners=1)
        client = rig.redis.client
        calls = [{"name": "once", "arguments": {"order": n % orders, "until": rig.latch}} for n in range(72)]
        if orders > 1:
            rig.release()
            for each in calls[:orders]:
                rig.fleet.batch(rig.fleet.run([each]).batch_id).delete()
        batch = rig.fleet.submit(calls)
        if orders == 1:
            rig.until(lambda: sum(map(client.llen, client.keys("*:repeats:*"))) == 71, "the repeats to wait")
            rig.release()
            rig.until(lambda: not client.keys("*:repeats:*"), "the repeats to be queued")
        rig.until(lambda: client.info("memory")["used_memory"] > most, "Redis to fill")
        rig.until(lambda: batch.status().counts.get("ok", 0) > 3, "some repeats to end")
        assert client.info("memory")["used_memory_peak"] < 1.5 * most

        client.config_set("maxmemory", 0)
        assert {(result.status, len(result.value)) for result in batch.wait(90)} == {("ok", 1_000_000)}
        assert len(rig.journal.find("start")) == orders
        assert not client.keys("*repeats*")


def test_approving_large_calls_takes_no_more_room_since_redis_may_be_full_by_then(tmp_path):
    with Rig(tmp_path, redis=redis_with(tmp_path, 64 * MIB)) as rig:
        (rig.site.folder / "large.py").write_text(TOOLS)
        rig.site.worker("large:registry", runners=1)
        batch = rig.fleet.submit([{"name": "publish", "arguments": {"text": "x" * 200_000}}] * 40)
        approvals = batch.wait_until_blocked(30).approvals
        rig.fleet.pause_tool("publish", by="desk-1")
        before = rig.redis.client.info("memory")["used_memory"]
        for approval in approvals:
            approval.approve(by="desk-1")
        assert rig.redis.client.info("memory")["used_memory"] - before < 3 * MIB
        rig.fleet.resume_tool("publish", by="desk-1")
        assert all(result.ok for result in batch.wait(30))


def test_cancelling_all_the_calls_that_fill_redis_stays_within_the_bound(tmp_path):
    most = 8 * MIB
    with Rig(tmp_path, redis=redis_with(tmp_path, most)) as rig:
        (rig.site.folder / "large.py").write_text(TOOLS)
        rig.site.worker("large:registry", runners=1)
        rig.fleet.pause_tool("small", by="desk-1")
        batches = []
        with suppress(FleetFull):
            while True:
                batches.append(rig.fleet.submit([{"name": "small"}] * 500))
        for batch in batches:
            batch.cancel()
            batch.wait(30)
        assert rig.redis.client.info("memory")["used_memory_peak"] < 1.5 * most


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        ("batches", r"largest batches are \w+ \(1.0 MiB\)"),
        ("history", r"history takes 13\.\d MiB"),
        ("unique_results", r"unique_by take 13\.\d MiB"),
        ("webhooks", r"1.0 MiB, kept for its webhook"),
    ],
)
def test_the_status_says_what_fills_redis_and_an_operator_can_free_it(tmp_path, kind, named):
    with Rig(tmp_path, redis=redis_with(tmp_path, 0)) as rig, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}/"
        (rig.site.folder / "large.py").write_text(TOOLS)
        rig.site.worker("large:registry", runners=1, webhook_allow=url, webhook_secret="whsec_" + "a" * 44)
        rig.release()
        fleet, client, start = rig.fleet, rig.redis.client, time.time()
        for order in range(14):
            name, arguments = {
                "history": ("publish", {"text": "x" * 1_000_000}),
                "unique_results": ("once", {"order": order, "until": rig.latch}),
            }.get(kind, ("large", {"until": rig.latch}))
            calls = [{"name": name, "arguments": arguments}]
            batch = fleet.submit(calls, key=str(order), webhook=url if kind == "webhooks" else None)
            for approval in batch.wait_until_blocked(30).approvals:
                approval.approve(by="desk-1")
            assert batch.wait(30)[0].ok
            if kind != "batches":
                batch.delete()
        client.config_set("maxmemory", 12 * MIB)  # The scripts alone take several.
        assert re.search(named, fleet.status().held_back)

        assert fleet.prune(kind, before=start, by="desk-1") == 0
        counts = []  # A webhook that is being tried at this moment is left for the next time.
        rig.until(
            lambda: (
                counts.append(fleet.prune(kind, before=time.time() + 1, by="desk-1")) or sum(counts) == 14
            ),
            "all to be pruned",
        )
        assert fleet.events.actions()[0].kind == kind
        rig.until(lambda: not fleet.status().held_back, "room")
        client.config_set("maxmemory", 0)
        assert fleet.run(calls, key="13")[0].status == ("invalid" if kind == "unique_results" else "lost")
        assert not client.exists(f"{rig.prefix}sizes")
        assert not leaked_keys(client, rig.prefix[:-1])


def test_a_batch_that_can_not_fit_is_refused_at_once(tmp_path):
    with Rig(tmp_path, redis=redis_with(tmp_path, 10 * MIB)) as rig:
        with pytest.raises(FleetFull):
            rig.fleet.submit([{"name": "echo", "arguments": {"value": "x" * 1_000_000}}] * 12)
        assert rig.redis.client.info("stats")["total_net_input_bytes"] < 13 * MIB
        assert not rig.redis.client.keys("*staging*")


def test_a_body_that_would_take_redis_past_its_bound_waits_for_room(tmp_path):
    most = 16 * MIB
    with Rig(tmp_path, redis=redis_with(tmp_path, most)) as rig:
        (rig.site.folder / "large.py").write_text(TOOLS)
        worker, client = rig.site.worker("large:registry", runners=1), rig.redis.client
        rig.release()
        calls = [{"name": "large", "arguments": {"until": rig.latch}}] * 6
        batch = rig.fleet.submit(calls, then={"task": "body", "options": {"queue": "bodies"}})
        rig.until(lambda: f"what follows batch {batch.id}" in worker.log, "the worker to say why it waits")
        assert client.info("memory")["used_memory_peak"] < 1.5 * most
        client.config_set("maxmemory", 4 * most)
        rig.until(lambda: client.llen("bodies") == 1, "the body")
        assert client.info("memory")["used_memory_peak"] < 1.5 * 4 * most
