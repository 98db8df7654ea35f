"""A runner's exchanges with the ledger, from joining until it is fenced or leaves."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from toolfleet_broker.errors import FleetFull
from toolfleet_broker.ledger.admission import FAR_PAST_FULL, NO_CEILING
from toolfleet_broker.ledger.kept_reports import KeptReports
from toolfleet_broker.ledger.reports import Begin, Claimed, Release, Report, Reports, is_large
from toolfleet_broker.ledger.runners import TOTAL, Answer, Exchange, Exchanged, Runners
from toolfleet_broker.ledger.witness import Witness

_TRY_AGAIN_MS = 250
_STALLED_SECONDS = 0.05
_SHORTEST_HOLD, _LONGEST_HOLD = 0.1, 4.0
"""How long large reports wait after a refusal. Redis keeps a refused request's buffer for some seconds."""
_MOST_POSTPONED = 512
"""In one exchange."""
_MOST_MEMORY = FAR_PAST_FULL.refused_past
"""Up to this many times `maxmemory`, a runner takes one call at a time, since queued calls may be what fills
Redis. Past it, a runner takes none, and keeps its large results."""


class Session:
    """Numbers the exchanges, and keeps reports until a reply shows that they have arrived.

    It also does what a runner owes to a Redis that can forget or fill up: it waits for replicas before a call
    that may not repeat starts, repeats the reports that a failover undid, testifies after a loss of writes,
    and holds back while memory is short.

    `holds_lease` says whether the runner's lease was last renewed less than one lease ago.
    """

    def __init__(
        self, runners: Runners, runner: str, pool: str, holds_lease: Callable[[], bool], witness: Witness
    ) -> None:
        self.runner, self.pool = runner, pool
        self.reports = Reports()
        self.number = 0
        """Of the latest exchange. The calls that it claimed are reported under this number."""
        self._runners, self._holds_lease = runners, holds_lease
        self._witness = witness
        self._witness.join_as(runner)
        self._heard = 0
        self._is_leaving = False
        self._era: str | None = None
        self._newcomers: Sequence[str] = ()
        self._testify_after: int | None = None
        self._fullness = 0.0
        """Redis's memory as a multiple of `maxmemory` while it is past that, else 0."""
        self._hold_seconds, self._held_until = _SHORTEST_HOLD, 0.0
        self._unconfirmed: list[Report] = []
        self._postponed: list[Report] = []
        """Reports that Redis can't take yet."""
        self._kept = KeptReports()
        self._to_repeat: deque[list[Report]] = deque()
        """Those that a failover undid, an exchange's worth at a time. They go before any new one."""
        self._handed_back: set[tuple[str, int, int]] = set()

    @property
    def has_reports(self) -> bool:
        """Whether any report has yet to arrive."""
        waiting = self._unconfirmed or self._postponed or self._to_repeat or self.reports
        return bool(waiting) or self._needs_replicas()

    def prepare_to_leave(self) -> None:
        """From now on a report on a call that can't run again has arrived only once the replicas have it."""
        self._is_leaving = True

    def has_lost(self, call: Claimed) -> bool:
        """After the outcome `rewound`: whether this call is the runner's no more."""
        return call.exchange > self._heard or (call.batch, call.index, call.exchange) in self._handed_back

    async def exchange(
        self,
        free: Mapping[str, int],
        *,
        shares: Mapping[str, int] | None = None,
        cached: Iterable[str] = (),
        woken: bool = False,
        answers_unknown: bool = False,
    ) -> Exchanged:
        """Report and claim; `Exchange` describes the arguments. After `FleetUnavailable`, call it again."""
        if self._testify_after is not None:
            await self._testify(self._testify_after)
        if self._is_stalled():
            await asyncio.sleep(_STALLED_SECONDS)
        batches = dict.fromkeys(cached, True)
        if self._fullness:
            self._fullness = await self._runners.fullness()
        while True:
            fullness, with_large = self._fullness, self._may_send_large()
            self._gather_reports(with_large)
            self.number += 1
            request = Exchange(
                runner=self.runner,
                pool=self.pool,
                number=self.number,
                heard=self._heard,
                reports=self._unconfirmed,
                free={**free, TOTAL: min(free[TOTAL], int(fullness < _MOST_MEMORY))} if fullness else free,
                shares=shares or {},
                cached=batches,
                newcomers=self._newcomers,
                era=self._era,
                kept_after=self._kept.after,
                confirm=self._needs_replicas(),
                woken=woken,
                answers_unknown=answers_unknown,
            )
            # Others may fill Redis further while large reports wait for their turn. Small ones always go.
            ceiling = (FAR_PAST_FULL if with_large else NO_CEILING) if fullness else None
            try:
                reply = await self._runners.exchange(request, ceiling)
            except FleetFull:
                self._fullness = await self._runners.fullness()
                if fullness or self._fullness >= _MOST_MEMORY:
                    self._hold_large_reports()
                continue
            # A reply that the replicas have not confirmed counts as lost, so its calls go back to the queue.
            if reply is not None:
                return await self._hear(request, reply)

    def _may_send_large(self) -> bool:
        return self._fullness < _MOST_MEMORY and time.monotonic() >= self._held_until

    def _hold_large_reports(self) -> None:
        """For longer each time, until one arrives."""
        self._held_until = time.monotonic() + self._hold_seconds * random.uniform(0.5, 1)
        self._hold_seconds = min(2 * self._hold_seconds, _LONGEST_HOLD)

    def _needs_replicas(self) -> bool:
        """Whether it is about to lose a report that only it could make again."""
        return self._kept.is_precious and (self._is_leaving or self._kept.is_full)

    def _is_stalled(self) -> bool:
        """Whether all that is left to report is what Redis could not take a moment ago."""
        if not self._may_send_large():
            return not self.reports.has_small
        return bool(self._postponed) and not self.reports

    def _gather_reports(self, with_large: bool) -> None:
        """Those that got no reply go again alone, so that no outage makes an exchange grow."""
        reports = self._unconfirmed = self._unconfirmed or self._next_reports(with_large)
        if not with_large:
            self._postponed += filter(is_large, reports)
            self._unconfirmed = [report for report in reports if not is_large(report)]

    def _next_reports(self, with_large: bool) -> list[Report]:
        if self._to_repeat:  # A call that one of these hands back must not be let begin first.
            return self._to_repeat.popleft()
        if not self._postponed:
            return self.reports.take(with_large)
        due, self._postponed = self._postponed[:_MOST_POSTPONED], self._postponed[_MOST_POSTPONED:]
        # No large report joins those that Redis refused, or each refusal would make the exchange grow.
        return due + self.reports.take(with_large and not any(map(is_large, due)))

    async def _hear(self, request: Exchange, reply: Exchanged) -> Exchanged:
        if reply.outcome == "rewound":
            self._rewind(reply.last)
            reply.more = True
        if reply.outcome == "fenced" and reply.testify_after is not None:
            await self._testify(reply.testify_after)
        if reply.outcome != "done":
            return reply
        if reply.has_replicas or self._kept.after is not None:
            self._keep(request, reply)
        if self._hold_seconds > _SHORTEST_HOLD and any(map(is_large, request.reports)):
            self._hold_seconds = _SHORTEST_HOLD
        self._heard, self._unconfirmed, self._era = self.number, [], reply.era
        self._newcomers, self._testify_after = reply.newcomers, reply.testify_after
        if reply.runs or reply.newcomers:
            self._witness.remember(self.number, reply.now, reply.runs, reply.newcomers)
        for lost in reply.lost:
            lost.log()
        if reply.answers:
            self._postponed += _to_ask_again(request.reports, reply.answers)
            reply.answers = [answer for answer in reply.answers if answer.verdict != "later"]
        if self._fullness or self._postponed or reply.held_back:
            reply.more = reply.more and not self._fullness
            reply.next_timer = min(
                _TRY_AGAIN_MS, _TRY_AGAIN_MS if reply.next_timer is None else reply.next_timer
            )
        reply.more = reply.more or bool(reply.newcomers) or reply.testify_after is not None
        return reply

    def _keep(self, request: Exchange, reply: Exchanged) -> None:
        if not reply.has_replicas:
            self._kept.clear()
        elif reply.runs or request.confirm or self._kept.after is None:
            self._kept.start_after(self.number, has_started_calls=bool(reply.runs))
        else:
            self._kept.add(self.number, request.reports, reply.answers)

    def _rewind(self, last: int) -> None:
        """Go back to where Redis is. Only calls that may repeat began since: others wait for the replicas."""
        self._heard, pages = self._kept.rewind(last)
        self._handed_back = {
            (report.batch, int(report.indexes[0]), report.exchange)
            for page in pages
            for report in page
            if isinstance(report, Release)
        }
        self._to_repeat = deque(page for page in (*pages, self._unconfirmed, *self._to_repeat) if page)
        self._unconfirmed = []

    async def _testify(self, after: int) -> None:
        # Redis has the latest exchange, which asked for this. To name its runs would put them in doubt.
        for page in self._witness.testify(after, before=self.number, kept_in_touch=self._holds_lease()):
            await self._runners.testify(page)
        self._testify_after = None


def _to_ask_again(reports: Sequence[Report], answers: Sequence[Answer]) -> list[Report]:
    """A `Begin` for each call that got the verdict `later`."""
    later = {(each.batch, str(each.index)) for each in answers if each.verdict == "later"}
    return [
        report.alone(index)
        for report in reports
        if later and isinstance(report, Begin)
        for index in report.indexes
        if (report.batch, index) in later
    ]
