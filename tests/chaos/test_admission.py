"""Large requests take turns, so that many clients at once can't take Redis past its bound."""

import asyncio
import json
import re
from contextlib import closing, nullcontext, suppress

import pytest

from tests.chaos import mutants
from tests.chaos.proxy import Proxy
from tests.chaos.rig import Rig
from tests.chaos.test_memory import MIB, TOOLS, redis_with
from tests.processes import RedisServer, wait_until
from toolfleet import AsyncFleet, FleetFull

MOST, TICKETS = 32 * MIB, "toolfleet:admission"
LARGE = [{"name": "echo", "arguments": {"value": "x" * 1_000_000}}]


@pytest.fixture
def server(tmp_path):
    server = redis_with(tmp_path, MOST)
    yield server
    server.kill()


@pytest.mark.parametrize("mutant", [None, mutants.no_admission])
def test_many_producers_at_once_stay_within_the_bound(server, mutant):
    async def submit(fleet):
        with suppress(FleetFull):
            return await fleet.submit(LARGE)

    async def crowd():
        # Fleets with the same settings would share a connection.
        fleets = [AsyncFleet(server.url, connect_timeout=60 + number) for number in range(64)]
        for fleet in fleets:
            await fleet.submit([{"name": "echo"}])
        return await asyncio.gather(*map(submit, fleets))

    with mutants.in_this_process(mutant) if mutant else nullcontext():
        batches = asyncio.run(crowd())
    is_bounded = server.client.info("memory")["used_memory_peak"] < 1.5 * MOST
    assert is_bounded == (mutant is None)
    assert mutant or (any(batches) and not server.client.exists(TICKETS))


def hold_the_line(server, asked_in=0, lasts=600_000):
    """As another client does while it sends a request that takes all the room."""
    ticket = {"place": 1, "room": MOST, "asked": (server.client.time()[0] + asked_in) * 1000, "lasts": lasts}
    server.client.hset(TICKETS, "other", json.dumps(ticket))


@pytest.mark.parametrize("asked_in", [0, 3600], ids=["died", "by a clock that was ahead"])
async def test_the_ticket_of_a_client_that_is_gone_lapses(server, asked_in):
    hold_the_line(server, asked_in, lasts=1500)
    async with AsyncFleet(server.url) as fleet:
        await fleet.submit(LARGE)
    assert not server.client.exists(TICKETS)


async def test_waiting_in_line_is_no_outage_and_holds_up_no_small_request(server):
    hold_the_line(server)

    def last_asked():
        tickets = server.client.hgetall(TICKETS)
        return max((json.loads(tickets[id])["asked"] for id in tickets if id != "other"), default=0)

    async with AsyncFleet(server.url, connect_timeout=1) as fleet:
        large = asyncio.create_task(fleet.submit(LARGE))
        first = await asyncio.to_thread(wait_until, last_asked)
        await (await fleet.submit([{"name": "echo"}])).cancel()
        await asyncio.to_thread(wait_until, lambda: large.done() or last_asked() > first + 2500)
        assert not large.done()
        server.client.hdel(TICKETS, "other")
        await large


async def test_a_batch_that_was_stored_is_not_refused_when_redis_fills_before_the_reply(server):
    with closing(Proxy(server.port)) as link:
        async with AsyncFleet(link.url, connect_timeout=60) as fleet:
            await fleet.submit([{"name": "echo"}])
            lost = link.lose_reply(request=b"marker", then_cut=True)
            submit = asyncio.create_task(fleet.submit([{"name": "echo", "arguments": {"value": "marker"}}]))
            assert await asyncio.to_thread(lost.wait, 30)
            server.client.setrange("filler", MOST, "x")
            link.heal()
            assert server.client.exists(f"toolfleet:batch:{(await submit).id}")


def test_a_runner_that_can_not_read_info_does_not_keep_sending_what_redis_refuses(tmp_path):
    redis = RedisServer(tmp_path / "redis", "--maxmemory", MOST, "--rename-command", "INFO", "TEST_INFO")
    with Rig(tmp_path, redis=redis) as rig:
        (rig.site.folder / "large.py").write_text(TOOLS)
        rig.site.worker("large:registry", runners=1)
        batch = rig.fleet.submit([{"name": "large", "arguments": {"until": rig.latch}}] * 2)
        rig.until(lambda: len(rig.journal.find("start")) == 2, "the starts")
        redis.client.setrange("filler", MOST, "x")
        rig.release()

        def figure(name):
            return int(re.search(rf"{name}\D*(\d+)|$", redis.client.execute_command("TEST_INFO"))[1] or 0)

        rig.until(lambda: figure("errorstat_OOM") > 20, "Redis to refuse many exchanges")
        assert figure("total_net_input_bytes") < 10 * MIB
        redis.client.config_set("maxmemory", 0)
        assert {result.status for result in batch.wait(90)} == {"ok"}


def test_a_result_is_stored_though_its_request_takes_redis_just_past_maxmemory(tmp_path):
    with Rig(tmp_path, redis=redis_with(tmp_path, MOST)) as rig:
        (rig.site.folder / "large.py").write_text(TOOLS)
        rig.site.worker("large:registry", runners=1)
        batch, client = (
            rig.fleet.submit([{"name": "large", "arguments": {"until": rig.latch}}]),
            rig.redis.client,
        )
        rig.until(lambda: rig.journal.find("start"), "the start")
        client.setrange("filler", 16 * MIB, "x")
        client.config_set("maxmemory", client.info("memory")["used_memory"] + MIB // 2)
        rig.release()
        assert batch.wait(60)[0].ok
