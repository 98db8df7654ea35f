"""A snapshot of the fleet, and its counts of attempts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, field

from toolfleet_broker.ledger.records import CatalogEntry, LaneKind, WorkerInfo
from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record

MINUTE = 60
"""The seconds that each point of the last hour covers."""
_PAGE = 100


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
    throttled_since: int | None = None
    """The same, of the tool's calls that wait under its limit."""


class DeadRunner(Record):
    worker: str
    info: WorkerInfo
    at: int
    lost: int = 0


class Paused(Struct, frozen=True):
    """Who paused a tool, and when."""

    by: str
    at: float


class FailureTotals(Struct):
    """The calls that are kept because they did not end `ok`."""

    kept: int = 0
    bytes: int = 0
    let_go: int = 0
    """How many were removed before their time, to keep within the bounds."""
    lost: int = 0
    """The `lost` calls that nobody has replayed or dealt with."""


class Snapshot(Record):
    now: int
    pending_approvals: int
    runners: Sequence[LiveRunner] = ()
    pools: dict[str, list[str]] = field(default_factory=dict)
    """Each pool's tools."""
    catalog: dict[str, CatalogEntry] = field(default_factory=dict)
    lanes: Sequence[Lane] = ()
    retrying: dict[str, int] = field(default_factory=dict)
    """Each tool's calls in a back-off."""
    paused: dict[str, Paused] = field(default_factory=dict)
    in_inquiry: bool = False
    lacks_replica: bool = False
    dead: Sequence[DeadRunner] = ()
    failures: FailureTotals = field(default_factory=FailureTotals)


class ToolCounts(Struct):
    """One tool's attempts, by status and by the number of their duration's bucket."""

    statuses: Counter[str] = field(default_factory=Counter)
    buckets: Counter[int] = field(default_factory=Counter)
    seconds: float = 0.0
    endings: Counter[str] = field(default_factory=Counter)
    """Its calls that did not end `ok`, by status. The scripts count these as they settle."""
    waiting: int = 0
    """In a minute's counts, its queued calls as they were sampled."""

    def read(self, name: str, amount: int) -> None:
        kind, detail = name.split(" ")
        if kind == "n":
            self.statuses[detail] = amount
        elif kind == "b":
            self.buckets[int(detail)] = amount
        elif kind == "e":
            self.endings[detail] = amount
        elif kind == "w":
            self.waiting = amount
        else:
            self.seconds = amount / 1e6

    def fields(self) -> dict[str, int]:
        """What a worker adds."""
        fields = {f"n {status}": count for status, count in self.statuses.items()}
        fields |= {f"b {bucket}": count for bucket, count in self.buckets.items()}
        return fields | {"us -": round(self.seconds * 1e6)}


class Minute(Record):
    start: int
    counts: dict[str, int] = field(default_factory=dict)
    sampled: bool = False

    def read_counts(self) -> ToolCounts:
        counts = ToolCounts()
        for name, amount in self.counts.items():
            counts.read(name, amount)
        return counts


class _Series(Record):
    tool: str | None = None
    minutes: Sequence[Minute] = ()


class _Count(Record):
    tools: dict[str, dict[str, int]]


class _LookUp(Record):
    approvals: Sequence[str]
    runners: Sequence[str]


class LookedUp(Record):
    decided: dict[str, int] = field(default_factory=dict)
    """When each approval was decided."""
    workers: dict[str, str] = field(default_factory=dict)
    """The name of each runner's worker."""


class _Counts(Record):
    counts: dict[str, int] = field(default_factory=dict)
    recent: bool = False
    span: int = 0


class Monitor:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def snapshot(self) -> Snapshot:
        return await self._store.run("monitor/snapshot", Nothing(), Snapshot)

    async def count(self, tools: Mapping[str, ToolCounts]) -> None:
        """Add to the fleet's counts. It tries once, since a repeat would count twice."""
        names = list(tools)
        for first in range(0, len(names), _PAGE):
            page = {tool: tools[tool].fields() for tool in names[first : first + _PAGE]}
            await self._store.once("monitor/count", _Count(page), Nothing)

    async def total_counts(self) -> dict[str, ToolCounts]:
        """Each tool's counts since the namespace was first used."""
        return _by_tool((await self._store.run("monitor/read_counts", Nothing(), _Counts)).counts)

    async def recent_counts(self) -> tuple[dict[str, ToolCounts], float]:
        """Each tool's counts in the last minute or so, and exactly how many seconds that is."""
        reply = await self._store.run("monitor/read_counts", _Counts(recent=True), _Counts)
        return _by_tool(reply.counts), reply.span / 1000

    async def last_hour(self, tool: str | None) -> Sequence[Minute]:
        """Oldest first."""
        return (await self._store.run("monitor/series", _Series(tool), _Series)).minutes

    async def look_up(self, approvals: Iterable[str], runners: Iterable[str]) -> LookedUp:
        approval_ids, runner_ids, found = list(approvals), list(runners), LookedUp()
        for first in range(0, max(len(approval_ids), len(runner_ids)), _PAGE):
            page = _LookUp(approval_ids[first : first + _PAGE], runner_ids[first : first + _PAGE])
            reply = await self._store.run("monitor/look_up", page, LookedUp)
            found.decided |= reply.decided
            found.workers |= reply.workers
        return found


def _by_tool(fields: Mapping[str, int]) -> dict[str, ToolCounts]:
    tools: defaultdict[str, ToolCounts] = defaultdict(ToolCounts)
    for name, amount in fields.items():
        kind, detail, tool = name.split(" ", 2)
        tools[tool].read(f"{kind} {detail}", amount)
    return dict(tools)
