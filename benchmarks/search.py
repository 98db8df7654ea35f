"""Search with a million calls stored: `python -m benchmarks.search [CALLS]`.

A real worker runs batches of 8 for 10,000 customers. One call in 50 is a refund, and half of those fail.
"""

import asyncio
import json
import random
import statistics
import sys
import time

from benchmarks.stage import Stage, running
from toolfleet import AsyncFleet, Registry, ToolError

CUSTOMERS, BATCH, IN_FLIGHT, ROUNDS = 10_000, 8, 32, 21


async def lookup(order_id: int):
    return order_id


async def refund(order_id: int):
    if order_id % 2:
        raise ToolError("the bank refused it")
    return order_id


registry = Registry([lookup, refund])


async def fill(fleet, calls):
    """Returns one customer who has a failed refund, and how many."""
    chance, numbers, failures = random.Random(1), iter(range(calls // BATCH)), {}

    async def produce():
        for number in numbers:
            customer = f"customer-{chance.randrange(CUSTOMERS)}"
            batch = [
                {"name": "refund" if chance.random() < 0.02 else "lookup", "arguments": {"order_id": index}}
                for index in range(BATCH)
            ]
            results = await fleet.run(batch, identity=customer, session_id=f"session-{number // 4}")
            failures[customer] = failures.get(customer, 0) + sum(not result.ok for result in results)

    await asyncio.gather(*(produce() for _ in range(IN_FLIGHT)))
    return max(failures.items(), key=lambda item: item[1])


async def measure(stage, calls):
    async with AsyncFleet() as fleet:
        while not (await fleet.status()).workers:
            await asyncio.sleep(0.1)
        customer, failed = await fill(fleet, calls)
        yesterday, figures = time.time() - 86400, {}
        figures["Redis memory for a call, bytes"] = stage.redis.info("memory")["used_memory"] / calls
        searches = {
            "One customer's failed refunds since yesterday": (
                {"identity": customer, "tool": "refund", "status": "failed", "since": yesterday},
                failed,
            ),
            "The newest 100 calls": ({}, 100),
            "The newest 100 failures": ({"status": "failed"}, 100),
            "The newest 100 refunds that ended ok": ({"tool": "refund", "status": "ok"}, 100),
            "One session's calls": ({"session_id": "session-7"}, 4 * BATCH),
            "Lost calls, of which there are none": ({"status": "lost"}, 0),
        }
        stage.redis.config_set("slowlog-max-len", 100_000)
        stage.redis.config_set("slowlog-log-slower-than", 500)
        stage.redis.slowlog_reset()
        for title, (filters, expected) in searches.items():
            times = []
            for _ in range(ROUNDS):
                started = time.perf_counter()
                found = await fleet.calls(**filters)
                times.append(time.perf_counter() - started)
                if len(found) != expected:
                    raise SystemExit(f"{title}: found {len(found)} calls, not {expected}")
            figures[f"{title}, ms"] = statistics.median(times) * 1000
        started = time.perf_counter()
        counted = await fleet.count_calls(status="failed")
        figures[f"Counting all {counted.calls:,} failures, ms"] = (time.perf_counter() - started) * 1000
        started = time.perf_counter()
        await fleet.erase(customer, by="benchmark")
        figures["Erasing one customer, ms"] = (time.perf_counter() - started) * 1000
        slow = [entry["duration"] for entry in stage.redis.slowlog_get(-1)]
        figures["The longest script meanwhile, ms"] = max(slow, default=500) / 1000
        return figures


def measure_search(stage, calls=1_000_000):
    """Each figure by its title. A search's is the median of several."""
    stage.redis.flushall()
    with running([sys.executable, "-m", "toolfleet", "worker", "benchmarks.search:registry"]):
        return asyncio.run(measure(stage, calls))


if __name__ == "__main__":
    with Stage() as own_stage:
        measured = measure_search(own_stage, *map(int, sys.argv[1:]))
    print(json.dumps({title: round(figure, 1) for title, figure in measured.items()}, indent=2))
