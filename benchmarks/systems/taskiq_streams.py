"""taskiq on Redis streams, a task a call."""

import asyncio

from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.systems import POLL, URL

backend = RedisAsyncResultBackend(URL, result_ex_time=600, max_connection_pool_size=64)
broker = RedisStreamBroker(URL, consumer_id="0", max_connection_pool_size=64).with_result_backend(backend)


@broker.task("echo")
async def echo(value):
    return value


def connect():
    async def result(task):
        return (await task.wait_result(check_interval=POLL, timeout=120)).return_value

    async def run(tool, values):
        # Waiting in order polls one task at a time, which leaves the worker more of the machine.
        tasks = await asyncio.gather(*map(broker.find_task(tool).kiq, values))
        return [await result(task) for task in tasks]

    return run
