import asyncio

from tests.processes import RedisServer
from tests.tools import call
from toolfleet import AsyncFleet
from toolfleet_broker.client.connections import client_for


async def test_a_reconnect_wakes_only_those_who_stream_and_those_whose_batch_ended(tmp_path, request):
    server = RedisServer(tmp_path / "redis")
    request.addfinalizer(server.kill)
    async with AsyncFleet(server.url) as fleet:
        listener = client_for(fleet.settings).listener
        running, ended = [await fleet.submit([call("echo")]) for _ in range(2)]
        await ended.cancel()
        await listener.open()
        with (
            listener.waiting(running.id) as plain,
            listener.waiting(running.id, streams=True) as streaming,
            listener.waiting(ended.id) as missed,
        ):
            news = {waiter: asyncio.create_task(waiter.news()) for waiter in (plain, streaming, missed)}
            assert server.client.client_kill_filter(_type="pubsub") == 1
            await asyncio.wait_for(asyncio.gather(news[streaming], news[missed]), 60)
            assert news[plain].cancel()
