"""The fleet as it is now: its workers, its queues, and what they serve."""

from collections import Counter
from typing import Any

import msgspec

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.monitor import (
    DeadRunner,
    FailureTotals,
    LiveRunner,
    Paused,
    Snapshot,
    ToolCounts,
)
from toolfleet_broker.ledger.records import CatalogEntry
from toolfleet_broker.ledger.server import Memory
from toolfleet_broker.monitor.statistics import errors, percentile


class WorkerStatus(msgspec.Struct):
    name: str
    pid: int
    queues: list[str]
    celery_queue: str
    tools: int
    running: int
    concurrency: int
    started_at: float
    trouble: str | None
    """Why it can't work."""


class DeadWorker(msgspec.Struct):
    """A worker whose lease ran out in the last day."""

    name: str
    pid: int
    queues: list[str]
    died_at: float
    """When its lease ran out."""
    lost: int
    """Its calls that have ended `lost`."""


class QueueStatus(msgspec.Struct):
    name: str
    depth: int
    """Calls that wait for a slot or under a tool's limit."""
    age: float
    """Seconds that the oldest of them has waited."""
    retrying: int
    """Calls in a back-off, which are not in `depth`."""
    workers: int
    unserved: list[str]
    """Tools that have calls waiting and no running worker."""


class ToolStatus(msgspec.Struct):
    """A tool over the last minute."""

    name: str
    queue: str
    served: bool
    waiting: int
    per_second: float
    attempts: int
    errors: int
    p50: float | None
    p99: float | None
    retrying: int
    lost: int
    paused: Paused | None


class FleetStatus(msgspec.Struct):
    namespace: str
    workers: list[WorkerStatus]
    queues: list[QueueStatus]
    pending_approvals: int
    tools: list[ToolStatus]
    dead_workers: list[DeadWorker]
    lost_calls: int
    """Those that nobody has replayed or dealt with."""
    failures: FailureTotals
    held_back: str | None
    """Why workers start fewer calls than they could: Redis is full, lacks a replica, or lost writes."""
    memory: Memory
    now: float
    """Redis's clock."""

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Overview:
    """A snapshot, by worker, tool and queue."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._lanes = [lane for lane in snapshot.lanes if lane.kind != "followup"]
        self.catalog: dict[str, CatalogEntry] = snapshot.catalog
        self.pending_approvals = snapshot.pending_approvals
        self.now = snapshot.now / 1000
        self.paused, self.failures = snapshot.paused, snapshot.failures
        self.retrying = Counter(snapshot.retrying)
        self.served = {tool for tools in snapshot.pools.values() for tool in tools}
        self.webhook_allow = [url for runner in snapshot.runners for url in runner.info.webhook_allow]
        self.depths: Counter[str] = Counter()
        """Waiting calls by tool."""
        for lane in self._lanes:
            self.depths[lane.tool] += lane.depth
        by_worker: dict[str, list[LiveRunner]] = {}
        for runner in snapshot.runners:
            by_worker.setdefault(runner.worker, []).append(runner)
        self.workers = sorted(map(self._worker, by_worker.values()), key=lambda worker: worker.name)
        dead: dict[str, list[DeadRunner]] = {}
        for each in snapshot.dead:
            if each.worker not in by_worker:
                dead.setdefault(each.worker, []).append(each)
        self.dead_workers = sorted(map(_dead_worker, dead.values()), key=lambda worker: -worker.died_at)
        names = {self.queue_of(tool) for tool in (*self.catalog, *self.depths)}
        names.update(name for worker in self.workers for name in worker.queues)
        self.queues = [self._queue(name) for name in sorted(names)]

    def queue_of(self, tool: str) -> str:
        return self.catalog[tool].queue if tool in self.catalog else "default"

    def held_back(self, memory: Memory) -> str | None:
        if memory.is_full:
            return memory.explain()
        if self._snapshot.in_inquiry:
            return "Redis may have lost writes, so calls that may not repeat wait until that is cleared up"
        if self._snapshot.lacks_replica:
            return "a replica of Redis does not answer, so calls that may not repeat wait for it"
        return None

    def why_queued(self, tool: str, memory: Memory) -> str | None:
        """What keeps a tool's queued calls from starting, if it is more than their turn or its limit."""
        if paused := self.paused.get(tool):
            return f"{tool} was paused by {paused.by}"
        if not self.workers:
            return "no worker is running; start one with `toolfleet worker`"
        return self.held_back(memory) if tool in self.served else f"no running worker serves {tool}"

    def _worker(self, runners: list[LiveRunner]) -> WorkerStatus:
        oldest = min(runners, key=lambda runner: runner.since)
        return WorkerStatus(
            name=oldest.info.name,
            pid=oldest.info.pid,
            queues=list(oldest.info.queues),
            celery_queue=oldest.pool,
            tools=len({tool for runner in runners for tool in self._snapshot.pools.get(runner.pool, ())}),
            running=sum(runner.calls for runner in runners),
            concurrency=oldest.info.concurrency,
            started_at=oldest.since / 1000,
            trouble=oldest.trouble or None,
        )

    def _queue(self, name: str) -> QueueStatus:
        lanes, now = [lane for lane in self._lanes if self.queue_of(lane.tool) == name], self._snapshot.now
        queued_at = [at for lane in lanes for at in (lane.since, lane.throttled_since) if at]
        return QueueStatus(
            name=name,
            depth=sum(lane.depth for lane in lanes),
            age=(now - min(queued_at, default=now)) / 1000,
            retrying=sum(count for tool, count in self.retrying.items() if self.queue_of(tool) == name),
            workers=sum(name in worker.queues for worker in self.workers),
            unserved=sorted({lane.tool for lane in lanes} - self.served),
        )


def _dead_worker(runners: list[DeadRunner]) -> DeadWorker:
    last = max(runners, key=lambda runner: runner.at)
    lost = sum(runner.lost for runner in runners)
    return DeadWorker(last.info.name, last.info.pid, list(last.info.queues), last.at / 1000, lost)


async def read_overview(ledger: Ledger) -> Overview:
    return Overview(await ledger.monitor.snapshot())


async def read_fleet_status(ledger: Ledger) -> FleetStatus:
    fleet, memory = await read_overview(ledger), await ledger.server.memory()
    recent, seconds = await ledger.monitor.recent_counts()
    tools = []
    for name, entry in sorted(fleet.catalog.items()):
        counts = recent.get(name, ToolCounts())
        tools.append(
            ToolStatus(
                name=name,
                queue=entry.queue,
                served=name in fleet.served,
                waiting=fleet.depths[name],
                per_second=counts.buckets.total() / seconds,
                attempts=counts.buckets.total(),
                errors=errors(counts),
                p50=percentile(counts, 0.5),
                p99=percentile(counts, 0.99),
                retrying=fleet.retrying[name],
                lost=counts.endings["lost"],
                paused=fleet.paused.get(name),
            )
        )
    return FleetStatus(
        namespace=ledger.settings.namespace,
        workers=fleet.workers,
        queues=fleet.queues,
        pending_approvals=fleet.pending_approvals,
        tools=tools,
        dead_workers=fleet.dead_workers,
        lost_calls=fleet.failures.lost,
        failures=fleet.failures,
        held_back=fleet.held_back(memory),
        memory=memory,
        now=fleet.now,
    )
