import asyncio

from toolfleet import FleetUnavailable
from toolfleet_broker.redis.connection import Connection
from toolfleet_broker.settings import Settings


async def nothing(_):
    pass


async def test_a_queue_that_is_longer_than_the_time_limit_is_served_whole(redis_server):
    connection = Connection(Settings(url=redis_server.url, connect_timeout=1), nothing)

    async def slow_echo(ask, number):
        await asyncio.sleep(0.001)
        return int(await ask("ECHO", number))

    tries = [connection.once(lambda ask, n=number: slow_echo(ask, n)) for number in range(2000)]
    assert await asyncio.gather(*tries) == list(range(2000))
    assert connection.times_opened == 1
    await connection.close()


async def test_one_timeout_fails_all_who_were_queued_and_none_who_come_later(redis_server, site):
    connection = Connection(Settings(url=redis_server.url, connect_timeout=0.5), nothing)
    sent = []

    def unanswered(ask):
        sent.append(ask)
        return ask("BLPOP", site.namespace, 0)

    failures = await asyncio.gather(
        *(connection.once(unanswered) for _ in range(100)), return_exceptions=True
    )
    assert {type(failure) for failure in failures} == {FleetUnavailable} and len(sent) <= 1
    assert await connection.patiently(lambda: connection.once(lambda ask: ask("PING"))) == b"PONG"
    await connection.close()
