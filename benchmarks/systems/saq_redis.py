"""SAQ, a job a call, gathered with its own `map`."""

import uvloop
from redis.asyncio import Redis
from saq import Worker
from saq.queue.redis import RedisQueue

from benchmarks.systems import POLL, SLOTS, URL


async def echo(ctx, value):
    return value


class Queue(RedisQueue):
    async def sweep(self, lock=60, abort=5.0):
        return []  # A new worker's sweep can abort a job that it has just taken.


def open_queue():
    return Queue(Redis.from_url(URL, max_connections=2000, socket_timeout=None))


def connect():
    queue = open_queue()

    async def run(tool, values):
        return await queue.map(tool, [{"value": value} for value in values], timeout=120, poll_interval=POLL)

    return run


if __name__ == "__main__":
    uvloop.run(Worker(open_queue(), [("echo", echo)], concurrency=SLOTS).start())
