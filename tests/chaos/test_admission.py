"""Large requests take turns, so that many clients at once can't take Redis past its bound."""

import asyncio
import json
from contextlib import nullcontext, suppress

import pytest

from tests.chaos import mutants
from tests.chaos.test_memory import MIB, redis_with
from toolfleet import AsyncFleet, FleetFull

MOST = 32 * MIB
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
    assert mutant or (any(batches) and not server.client.exists("toolfleet:admission"))


async def test_the_ticket_of_a_client_that_died_lapses(server):
    seconds, _ = server.client.time()
    ticket = {"place": 1, "room": MOST, "asked": (seconds + 1) * 1000}
    server.client.hset("toolfleet:admission", "dead", json.dumps(ticket))
    async with AsyncFleet(server.url, connect_timeout=60) as fleet:
        await fleet.submit(LARGE)
    assert not server.client.exists("toolfleet:admission")
