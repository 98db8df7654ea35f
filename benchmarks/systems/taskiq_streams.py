"""taskiq on Redis streams, a task a call. The tool `whole_batch` is a batch in one task."""

import asyncio
import functools
import sys

import httpx
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.systems import API, NAP, POLL, URL

backend = RedisAsyncResultBackend(URL, result_ex_time=600, max_connection_pool_size=64)
broker = RedisStreamBroker(URL, consumer_id="0", max_connection_pool_size=64).with_result_backend(backend)


@broker.task("echo")
async def echo(value):
    return value


@broker.task("nap")
async def nap(value):
    await asyncio.sleep(NAP)
    return value


@functools.cache
def http():
    return httpx.AsyncClient(base_url=API, timeout=60, limits=httpx.Limits(max_connections=256))


@broker.task("fetch")
async def fetch(value):
    return (await http().get(f"/echo/{value}")).json()


@broker.task("whole_batch")
async def whole_batch(values):
    return await asyncio.gather(*map(echo.original_func, values))


def command(slots):
    options = ["--workers", "1", "--max-async-tasks", str(slots), "--max-prefetch", str(slots)]
    return [
        sys.executable,
        "-m",
        "taskiq",
        "worker",
        f"{__name__}:broker",
        *options,
        "--log-level",
        "WARNING",
    ]


def connect():
    async def result(task):
        return (await task.wait_result(check_interval=POLL, timeout=120)).return_value

    async def run(tool, values):
        if tool == "whole_batch":
            return await result(await whole_batch.kiq(values))
        # Waiting in order polls one task at a time, which leaves the worker more of the machine.
        tasks = await asyncio.gather(*map(broker.find_task(tool).kiq, values))
        return [await result(task) for task in tasks]

    return run
