"""Counts of attempts by tool, status and duration, summed over the fleet in Redis."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, chain
from typing import Any

import msgspec

from toolfleet_broker.monitor.fleet_status import QueueStatus, WorkerStatus, take_census
from toolfleet_broker.redis.connection import Argument, Link

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
"""Upper bounds in seconds. One more bucket holds the rest."""
_FAILURES = ("error", "timeout", "lost")
_WINDOW, _WINDOWS = 10, 6


class Tally:
    """What one worker has counted and not yet sent."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str, int], list[float]] = {}

    def add(self, tool: str, status: str, seconds: float) -> None:
        key = (tool, status, bisect_left(BUCKETS, seconds))
        if (entry := self._counts.get(key)) is None:
            entry = self._counts[key] = [0, 0.0]
        entry[0] += 1
        entry[1] += seconds

    async def send(self, link: Link) -> None:
        counts, self._counts = self._counts, {}
        fields: Counter[str] = Counter()
        for (tool, status, bucket), (count, seconds) in counts.items():
            fields.update({f"n {status} {tool}": int(count), f"b {bucket} {tool}": int(count)})
            fields[f"us - {tool}"] += round(seconds * 1e6)
        if fields:
            texts: tuple[Argument, ...] = tuple(chain.from_iterable(fields.items()))
            await link.once("tally", texts)


class ToolCounts(msgspec.Struct):
    statuses: dict[str, int] = {}
    buckets: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    seconds: float = 0.0

    def percentile(self, share: float) -> float | None:
        """The upper bound of the bucket that the percentile falls in, or the last bound if it is past it."""
        if not (total := sum(self.buckets)):
            return None
        return BUCKETS[min(bisect_left(list(accumulate(self.buckets)), share * total), len(BUCKETS) - 1)]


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


class FleetStatus(msgspec.Struct):
    namespace: str
    workers: list[WorkerStatus]
    queues: list[QueueStatus]
    pending_approvals: int
    tools: list[ToolStatus]

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


async def read_counts(link: Link, keys: Iterable[str] = ("stats",)) -> dict[str, ToolCounts]:
    """Each tool's counts; by default, since the namespace was first used."""
    tools: dict[str, ToolCounts] = {}
    for key in keys:
        flat = await link.command("HGETALL", link.prefix + key)
        for field, amount in zip(flat[::2], map(int, flat[1::2]), strict=True):
            kind, detail, name = field.decode().split(" ", 2)
            counts = tools.setdefault(name, ToolCounts())
            if kind == "n":
                counts.statuses[detail] = counts.statuses.get(detail, 0) + amount
            elif kind == "b":
                counts.buckets[int(detail)] += amount
            else:
                counts.seconds += amount / 1e6
    return tools


async def read_fleet_status(link: Link) -> FleetStatus:
    census = await take_census(link)
    current = int(census.now // _WINDOW)
    recent = await read_counts(link, [f"stats:{current - back}" for back in range(_WINDOWS)])
    seconds = census.now - (current - _WINDOWS + 1) * _WINDOW
    tools = []
    for name, entry in sorted(census.catalog.items()):
        counts = recent.get(name, ToolCounts())
        attempts, errors = sum(counts.buckets), sum(counts.statuses.get(status, 0) for status in _FAILURES)
        now = (name, entry.queue, name in census.served, census.depths.get(name, 0))
        times = (counts.percentile(0.5), counts.percentile(0.99))
        tools.append(ToolStatus(*now, attempts / seconds, attempts, errors, *times))
    return FleetStatus(
        link.settings.namespace, census.workers, census.queues, census.pending_approvals, tools
    )
