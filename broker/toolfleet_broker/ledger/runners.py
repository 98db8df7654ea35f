"""The runners' side of the ledger: joining, exchanges, leases and recovery."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Raw

from toolfleet_broker.errors import FleetFull
from toolfleet_broker.ledger.admission import Ceiling
from toolfleet_broker.ledger.batches import ResultsPage
from toolfleet_broker.ledger.bounds import store_bounds
from toolfleet_broker.ledger.lost import LostCalls
from toolfleet_broker.ledger.records import (
    NULL,
    AttemptLog,
    CatalogEntry,
    LaneKind,
    Options,
    Rule,
    StoredCall,
    WorkerInfo,
)
from toolfleet_broker.ledger.reports import Claimed, Report
from toolfleet_broker.ledger.results import Result, read_chunks, read_log
from toolfleet_broker.ledger.store import Confirmable, Store
from toolfleet_broker.ledger.wire import Nothing, Record, Text, Texts
from toolfleet_broker.ledger.witness import Testimony
from toolfleet_broker.redis.facts import read_usage
from toolfleet_broker.settings import ms
from toolfleet_registry.execution.gate import Grant

TOTAL, INTERNAL, SUSPECTS = "total", "internal", "suspects"
"""The kinds of slot that the ledger knows. Every call takes one of `TOTAL` and one of its rule's kind, but
follow-ups, checks and answers to unknown tools take only an `INTERNAL` one, and suspects take `SUSPECTS`."""

_read_options = msgspec.json.Decoder(Options).decode
_read_calls = msgspec.json.Decoder(list[StoredCall]).decode
_read_grant = msgspec.json.Decoder(Grant).decode


class KnownTool(Record):
    name: str
    entry: CatalogEntry
    rule: Rule | None = None
    """None if the runner does not serve it."""


class Member(Record):
    runner: str
    """An id that no runner has had before."""
    worker: str
    pool: str
    """From `Runners.pool_for`."""
    wake_message: str
    """What is put on the pool's queue when there is work."""
    lease: int
    info: WorkerInfo
    tools: Sequence[KnownTool]
    worker_tools: Sequence[str] = ()
    """What the worker serves with all its runners. Every member of a pool gives the same."""


class Exchange(Record):
    runner: str
    pool: str
    number: int
    heard: int
    """The number of the last exchange whose reply arrived."""
    reports: Sequence[Report]
    free: Mapping[str, int]
    """Free slots, by kind."""
    shares: Mapping[str, int]
    """The most calls to give of each paced tool. The default is 1."""
    cached: Mapping[str, bool]
    """The batches whose options the runner has."""
    newcomers: Sequence[str]
    """Those that the last reply named."""
    era: str | None = None
    """That of the last reply."""
    kept_after: int | None = None
    """The runner can repeat its reports since this exchange."""
    confirm: bool = False
    """Whether the replicas must confirm it, even if no call starts."""
    woken: bool = False
    """Whether the runner has taken a message from the pool's queue."""
    answers_unknown: bool = False
    """Whether to give it calls of tools that no worker has advertised."""


class Parent(Record):
    """The batch that a follow-up follows, with its results if they are small."""

    id: str
    results: ResultsPage | None = None


class Claim(Record):
    """Calls of one batch and one tool. A call that has a past comes alone."""

    batch: str
    kind: LaneKind
    tool: str
    slot: str
    count: int
    asks_to_begin: bool = False
    in_doubt: bool = False
    """Some have `unique_by` values and may have run. Each ends `lost` as it asks for its values."""
    brings_options: bool = False
    """Not if the runner has the batch's already."""
    log: Text | None = None
    grant: Text | None = None
    parent: Parent | None = None
    calls: Sequence[StoredCall] = ()
    options: bytes | None = None
    """These two are filled in from the `Slice`."""

    def read_options(self) -> Options:
        assert self.options is not None
        return _read_options(self.options)

    def read_log(self) -> AttemptLog | None:
        return read_log(self.log.data) if self.log else None

    def read_grant(self) -> Grant | None:
        return _read_grant(self.grant.data) if self.grant else None


class Slice(Record):
    """What one exchange has claimed. The calls and the options of all its claims follow one another."""

    claims: Sequence[Claim]
    calls: Texts
    options: Texts

    def read_claims(self) -> Sequence[Claim]:
        calls = _read_calls(b"[%b]" % b",".join(self.calls.items))
        options, first = iter(self.options.items), 0
        for claim in self.claims:
            claim.calls, first = calls[first : first + claim.count], first + claim.count
            if claim.brings_options:
                claim.options = next(options)
        return self.claims


class Answer(Record):
    """To a report that asks something.

    `go`: carry on. `stop`: the call is no longer this runner's to run. `wait`, `ended`: the ledger has taken
    the call back, or settled it. `duplicate`: report `as_result`. `later` is dealt with by the `Session`.
    """

    batch: str
    index: int
    exchange: int
    verdict: Literal["go", "stop", "wait", "ended", "duplicate", "later"]
    first: str | None = None
    result: Text | None = None

    def as_result(self, call: Claimed, now: float) -> Result:
        """The first call's result, as this duplicate's own."""
        assert self.result is not None
        (first,) = read_chunks([self.result.data])
        own = AttemptLog(events=call.log.events if call.log else ())
        return msgspec.structs.replace(
            first, index=call.index, finished=now, log=own, changes=NULL, duplicate_of=self.first
        )


class Notice(Record):
    """`stop`: the call was cancelled. `awaits_child`: it submitted a batch, which needs its slot.

    The other kinds only make the runner come for an exchange.
    """

    kind: Literal["stop", "awaits_child", "work", "newcomer", "testify"]
    batch: str = ""
    index: int = 0


class Exchanged(Confirmable):
    """See scripts/runners/exchange.lua."""

    outcome: Literal["done", "stale", "fenced", "rewound"]
    now: int = 0
    slice: Slice | None = None
    claims: Sequence[Claim] = ()
    """Those of the slice, read."""
    answers: Sequence[Answer] = ()
    notices: Sequence[Notice] = ()
    lost: Sequence[LostCalls] = ()
    more: bool = False
    next_timer: int | None = None
    held_back: bool = False
    era: str | None = None
    runs: Sequence[Raw] = ()
    newcomers: Sequence[str] = ()
    testify_after: int | None = None
    has_replicas: bool = False
    last: int = 0


class _Retire(Record):
    runners: Sequence[str]
    reserved: int
    expired_before: int | None = None


class _Runner(Record):
    runner: str | None = None


class AbandonedCall(Record):
    """A call as its runner left it, with the policy that it started under."""

    batch: str
    index: int
    kind: LaneKind
    tool: str
    state: Literal["claimed", "running"]
    exchange: int
    since: int
    idempotent: bool = False
    retries: int = 0
    is_unique: bool = False
    log: Text | None = None

    def read_log(self) -> AttemptLog:
        return read_log(self.log.data) if self.log else AttemptLog()


class Abandoned(Record):
    now: int
    runner: str = ""
    calls: Sequence[AbandonedCall] = ()
    options: dict[str, Text] = msgspec.field(default_factory=dict)

    def read_options(self) -> dict[str, Options]:
        """By batch."""
        return {batch: _read_options(text.data) for batch, text in self.options.items()}


class _Recover(Record):
    runner: str
    reports: Sequence[Report]


class Runners:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._was_refused = False
        self._memory_when_refused: int | None = None

    def pool_for(self, digest: str) -> str:
        """The name of a pool, which is the key of its queue. `digest` stands for its tools and rules."""
        return f"{self._store.connection.prefix[:-1]}.slices.{digest}"

    async def join(self, member: Member) -> None:
        await store_bounds(self._store)
        await self._store.run("runners/join", member, Nothing)

    async def exchange(self, request: Exchange, ceiling: Ceiling | None = None) -> Exchanged | None:
        """One try; use it through a `Session`. None if the replicas did not confirm it."""
        try:
            reply = await self._store.once_confirmed("runners/exchange", request, Exchanged, ceiling)
        except FleetFull:
            self._was_refused = True
            raise
        self._memory_when_refused = self._memory_when_refused if ceiling else None
        if reply and reply.slice:
            reply.claims = reply.slice.read_claims()
        return reply

    async def fullness(self) -> float:
        """After a refusal: Redis's memory as a multiple of `maxmemory`, or 0 to try as usual."""
        used, most = await self._store.connection.once(read_usage)
        refused, self._was_refused = self._was_refused, False
        if most:
            return max(used / most, 1) if refused or used > most else 0
        # The server does not name its limit, so only a refusal shows that it is full.
        if not refused:
            return 0
        self._memory_when_refused = self._memory_when_refused or used
        return max(used / self._memory_when_refused, 1) if used else math.inf

    async def testify(self, testimony: Testimony) -> None:
        await self._store.once("runners/testify", testimony, Nothing)

    async def wait_for_message(self, pool: str, seconds: float) -> bool:
        """Take a message from a pool's queue, waiting for one. The ledger's `blocks_for` must allow that."""
        return await self._store.connection.once(lambda ask: ask("BRPOP", pool, seconds)) is not None

    async def retire(self, runner: str) -> None:
        """Fence a runner. For one lease, its calls are left to the caller to recover."""
        await self._store.run("runners/retire", _Retire([runner], ms(self._store.settings.lease)), Nothing)

    async def retire_expired(self, before: int) -> None:
        """Fence the runners whose leases ran out before this time of Redis's."""
        await self._store.run("runners/retire", _Retire((), 0, before), Nothing)

    async def abandoned(self, runner: str | None = None) -> Abandoned:
        """Some calls of this retired runner, or of any whose calls are left to nobody."""
        return await self._store.run("runners/abandoned", _Runner(runner), Abandoned)

    async def recover(self, runner: str, reports: Sequence[Report]) -> None:
        """Report in a retired runner's name."""
        await self._store.run("runners/recover", _Recover(runner, reports), Nothing)
