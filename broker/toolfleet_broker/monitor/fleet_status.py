"""The fleet as it is now: its workers, its queues, and what they serve."""

import msgspec

from toolfleet_broker.ledger.records import ERRANDS, CatalogEntry, WorkerInfo
from toolfleet_broker.redis.connection import Link


class WorkerStatus(msgspec.Struct):
    name: str
    pid: int
    queues: list[str]
    celery_queue: str
    tools: int
    running: int
    concurrency: int
    started_at: float


class QueueStatus(msgspec.Struct):
    name: str
    depth: int = 0
    """Calls that wait for a slot or under a tool's limit."""
    age: float = 0.0
    """Seconds that the next call to be taken has waited."""
    workers: int = 0
    unserved: list[str] = []
    """Tools that have calls waiting and no running worker."""


class Census(msgspec.Struct):
    now: float
    workers: list[WorkerStatus]
    queues: list[QueueStatus]
    catalog: dict[str, CatalogEntry]
    served: set[str]
    depths: dict[str, int]
    """Waiting calls by tool."""
    pending_approvals: int
    webhook_allow: list[str]


async def take_census(link: Link) -> Census:
    now, members, groups, entries, lanes, pending = await link.run("census")
    tools = {group: {name.decode() for name in names} for group, names in groups}
    catalog = {
        name.decode(): msgspec.json.decode(entry, type=CatalogEntry)
        for name, entry in zip(entries[::2], entries[1::2], strict=True)
    }
    census = Census(now / 1000, [], [], catalog, set().union(*tools.values()), {}, pending, [])
    queues = {entry.queue: QueueStatus(entry.queue) for entry in catalog.values()}
    for _, group, text, since, held in members:
        info = msgspec.json.decode(text, type=WorkerInfo)
        serves = (info.queues, group.decode(), len(tools[group]))
        census.workers.append(
            WorkerStatus(info.name, info.pid, *serves, held, info.concurrency, int(since) / 1000)
        )
        census.webhook_allow += info.webhook_allow
        for name in info.queues:
            queues.setdefault(name, QueueStatus(name)).workers += 1
    for lane, depth, first in lanes:
        if lane.decode() == ERRANDS:
            continue
        tool = lane.decode()[1:]
        name = catalog[tool].queue if tool in catalog else "default"
        queue = queues.setdefault(name, QueueStatus(name))
        queue.depth += int(depth)
        if first:
            queue.age = max(queue.age, (now - int(first.split()[1])) / 1000)
        if tool not in census.served and tool not in census.depths:
            queue.unserved.append(tool)
        census.depths[tool] = census.depths.get(tool, 0) + int(depth)
    census.workers.sort(key=lambda worker: worker.name)
    census.queues = [queues[name] for name in sorted(queues)]
    return census
