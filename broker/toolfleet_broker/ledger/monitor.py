"""A snapshot of the fleet, and its counts of attempts."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from toolfleet_broker.ledger.records import CatalogEntry, LaneKind, WorkerInfo
from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record

WINDOWS = 6
"""How many windows of ten seconds are kept."""


class LiveRunner(Record):
    worker: str
    pool: str
    info: WorkerInfo
    since: int
    calls: int
    trouble: str = ""


class Lane(Record):
    kind: LaneKind
    tool: str
    depth: int
    since: int | None = None
    """When its next call was queued."""


class Snapshot(Record):
    now: int
    pending_approvals: int
    runners: Sequence[LiveRunner] = ()
    pools: dict[str, list[str]] = field(default_factory=dict)
    """Each pool's tools."""
    catalog: dict[str, CatalogEntry] = field(default_factory=dict)
    lanes: Sequence[Lane] = ()


class ToolCounts(Struct):
    """One tool's attempts, by status and by the number of their duration's bucket."""

    statuses: Counter[str] = field(default_factory=Counter)
    buckets: Counter[int] = field(default_factory=Counter)
    seconds: float = 0.0


class _Counts(Record):
    counts: dict[str, int] = field(default_factory=dict)
    windows: int | None = None
    span: int = 0


class Monitor:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def snapshot(self) -> Snapshot:
        return await self._store.run("monitor/snapshot", Nothing(), Snapshot)

    async def count(self, tools: Mapping[str, ToolCounts]) -> None:
        """Add to the fleet's counts. It tries once, since a repeat would count twice."""
        fields: dict[str, int] = {}
        for tool, counts in tools.items():
            fields |= {f"n {status} {tool}": count for status, count in counts.statuses.items()}
            fields |= {f"b {bucket} {tool}": count for bucket, count in counts.buckets.items()}
            fields[f"us - {tool}"] = round(counts.seconds * 1e6)
        if fields:
            await self._store.once("monitor/count", _Counts(fields, WINDOWS), Nothing)

    async def total_counts(self) -> dict[str, ToolCounts]:
        """Each tool's counts since the namespace was first used."""
        return _by_tool((await self._store.run("monitor/read_counts", Nothing(), _Counts)).counts)

    async def recent_counts(self) -> tuple[dict[str, ToolCounts], float]:
        """Each tool's counts in the last minute or so, and exactly how many seconds that is."""
        reply = await self._store.run("monitor/read_counts", _Counts(windows=WINDOWS), _Counts)
        return _by_tool(reply.counts), reply.span / 1000


def _by_tool(fields: Mapping[str, int]) -> dict[str, ToolCounts]:
    tools: defaultdict[str, ToolCounts] = defaultdict(ToolCounts)
    for name, amount in fields.items():
        kind, detail, tool = name.split(" ", 2)
        if kind == "n":
            tools[tool].statuses[detail] = amount
        elif kind == "b":
            tools[tool].buckets[int(detail)] = amount
        else:
            tools[tool].seconds = amount / 1e6
    return dict(tools)
