"""A loopback proxy that makes Redis seem far away: `python -m benchmarks.delay PORT REDIS_PORT SECONDS`."""

import asyncio
import select
import selectors
import sys
from collections import deque


class PreciseSelector(selectors.DefaultSelector):
    """epoll and uvloop round a timeout up to whole milliseconds, which would double a short delay."""

    def select(self, timeout=None):
        select.select([self], [], [], timeout)
        return super().select(0)


class Reply(asyncio.Protocol):
    """The side that faces Redis. Replies bear the whole of a round trip's delay."""

    def __init__(self, client, delay):
        self.client, self.delay, self.held = client, delay, deque()

    def data_received(self, data):
        self.held.append(data)
        asyncio.get_running_loop().call_later(self.delay, self.release)

    def release(self):
        data = self.held.popleft()
        if not self.client.is_closing():
            self.client.write(data)

    def connection_lost(self, error):
        asyncio.get_running_loop().call_later(self.delay, self.client.close)


class Request(asyncio.Protocol):
    def __init__(self, redis_port, delay):
        self.redis_port, self.delay, self.redis = redis_port, delay, None

    def connection_made(self, client):
        client.pause_reading()
        self.connecting = asyncio.create_task(self.connect(client))

    async def connect(self, client):
        self.redis, _ = await asyncio.get_running_loop().create_connection(
            lambda: Reply(client, self.delay), "127.0.0.1", self.redis_port
        )
        client.resume_reading()

    def data_received(self, data):
        self.redis.write(data)

    def connection_lost(self, error):
        if self.redis:
            self.redis.close()


async def serve(port, redis_port, delay):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Request(redis_port, delay), "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    precise = asyncio.SelectorEventLoop(PreciseSelector())
    precise.run_until_complete(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
