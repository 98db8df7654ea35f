"""What a runner says of the calls that it has claimed. scripts/lib/reports.lua applies it."""

from collections import deque
from collections.abc import Hashable

from msgspec import Struct

from toolfleet_broker.ledger.approval_records import summary_of
from toolfleet_broker.ledger.new_approval import NewApproval
from toolfleet_broker.ledger.new_batch import digest, values_digest
from toolfleet_broker.ledger.records import AttemptLog, encode
from toolfleet_broker.ledger.results import Result
from toolfleet_broker.ledger.spill import Spill, Spilled
from toolfleet_broker.ledger.wire import Record, Text
from toolfleet_broker.settings import ms
from toolfleet_registry.context import Progress
from toolfleet_registry.tools.digests import Uniqueness

# What one script should apply.
_MOST_CALLS = 512
_MOST_BYTES = 1 << 20
_MOST_CALLS_A_REPORT, _MOST_BYTES_A_REPORT = _MOST_CALLS // 4, _MOST_BYTES // 4
_FAILURE_CALLS, _PAUSE_CALLS = 4, 20
"""How many more calls each counts as, for the work of keeping it."""
_SMALL_BYTES = 400
"""About what the end of a call frees, so a Redis that is far past `maxmemory` still gets such results."""
_MOST_IN_MEMORY = 32 << 20


class Claimed(Struct, gc=False):
    """One call that a runner has. `at` is Redis's time when it was claimed, in ms."""

    batch: str
    index: int
    exchange: int
    """The number of the exchange that claimed it. A report counts only if it names this."""
    at: float
    log: AttemptLog | None = None
    is_unique: bool = False
    has_progress: bool = False
    has_asked: bool = False


class Report(Record, tag_field="kind"):
    batch: str
    indexes: list[str]
    exchange: int


class Begin(Report, tag="begin"):
    """Asks whether the bodies of some calls of one claim may begin."""

    passed: dict[str, str] | None = None
    """By index, the facets of those that a policy approved. See scripts/lib/passes.lua."""

    def alone(self, index: str) -> "Begin":
        """The same question for one of its calls."""
        facet = self.passed and self.passed.get(index)
        return Begin(self.batch, [index], self.exchange, {index: facet} if facet else None)


class Reserve(Report, tag="reserve"):
    """Asks for the call's `unique_by` values."""

    values: str
    fingerprint: str
    period: int
    refusal: str
    """What the call is told if the values are taken by another kind of call."""


class Release(Report, tag="release"):
    """Hands back a call whose body has not begun."""


class Finish(Report, tag="finish"):
    results: Text
    status: str
    ran: bool = False
    simple: bool = False
    """Whether nothing is stored about these calls but their arguments and states."""
    hung: bool = False
    """The body goes on, and counts against its tool's `concurrency` until `BodyEnded`."""
    frees: bool = False
    """The call had no effect, so its `unique_by` values are free again."""
    summary: Text | None = None
    """Of a call that was approved, to keep with its approval."""


class Retry(Report, tag="retry"):
    log: Text
    delay: int
    ran: bool = False
    suspect: bool = False
    """It must run alone next time."""
    hung: bool = False
    harmless: bool = False
    """It has `unique_by` values, and no attempt so far has had an effect."""


class Pause(Report, tag="pause"):
    log: Text
    approval: NewApproval


class ShowProgress(Report, tag="progress"):
    progress: Text


class BodyEnded(Report, tag="body_ended"):
    """The body of a call that was reported as `hung` has ended."""


class _Waiting(Struct, gc=False):
    """A report that like calls may still join."""

    report: Report
    calls: int
    size: int
    results: list[bytes | Spilled] = []


_NO_RESULTS_YET = Text(b"")
_ORDER: dict[type[Report], int] = {Finish: 1, BodyEnded: 2}
"""A call's end comes after all else that is said of it, and the end of a hung body after that."""


class Reports:
    """Reports that wait for the next exchange. `size` is their bytes."""

    def __init__(self) -> None:
        self.size = 0
        self._small: deque[_Waiting] = deque()
        self._large: deque[_Waiting] = deque()
        self._joinable: dict[Hashable, _Waiting] = {}
        self._progress: dict[tuple[str, str, int], ShowProgress] = {}
        self._spill = Spill()

    def __bool__(self) -> bool:
        return bool(self._small or self._large)

    @property
    def has_small(self) -> bool:
        return bool(self._small)

    def reserve(self, call: Claimed, tool: str, unique: Uniqueness, identity: str | None) -> None:
        call.is_unique = True
        refusal = (
            f"an earlier call of {tool} had the same values for its unique arguments, but other arguments or "
            "another identity, so this one did not run"
        )
        values, fingerprint = values_digest(tool, unique.key), digest([unique.arguments, identity])
        self._add(
            Reserve(
                call.batch, [str(call.index)], call.exchange, values, fingerprint, ms(unique.seconds), refusal
            )
        )

    def begin(self, call: Claimed, passed: str | None = None, claim: Hashable = None) -> None:
        """Calls that name the same `claim` share a report, unless they are unique."""
        call.has_asked = True
        waiting, index = self._joinable.get(claim), str(call.index)
        if waiting is None:
            waiting = self._add(Begin(call.batch, [], call.exchange), calls=0)
            if claim is not None and not call.is_unique:
                self._joinable[claim] = waiting
        report = waiting.report
        assert isinstance(report, Begin)
        report.indexes.append(index)
        waiting.calls += 1
        if passed:
            report.passed = report.passed or {}
            report.passed[index] = passed

    def release(self, call: Claimed) -> None:
        self._add(Release(call.batch, [str(call.index)], call.exchange))

    def finish(
        self, call: Claimed, result: Result, ran: bool, hung: bool = False, frees: bool = False
    ) -> None:
        """Like results of one batch share a report."""
        encoded, status, simple = encode(result), result.status, not (call.log or call.has_progress)
        size, summary = len(encoded), summary_of(result) if call.log else None
        is_large = _is_large_end(size, status, hung)
        # The ledger keeps something of a hung, unique or approved call's own, so each is reported alone.
        # So is one that ended with its question open: the ledger may have taken it back, and would fence all.
        is_alone = hung or call.is_unique or summary is not None or (call.has_asked and not ran)
        likeness = None if is_alone else (call.batch, call.exchange, status, ran, simple, is_large)
        waiting = self._joinable.get(likeness)
        if waiting is None or waiting.calls >= _MOST_CALLS_A_REPORT or waiting.size >= _MOST_BYTES_A_REPORT:
            report = Finish(call.batch, [], call.exchange, _NO_RESULTS_YET, status, ran, simple, hung, frees)
            report.summary = None if summary is None else Text(summary)
            waiting = _Waiting(report, 0, 0)
            (self._large if is_large else self._small).append(waiting)
            if likeness:
                self._joinable[likeness] = waiting
        waiting.report.indexes.append(str(call.index))
        waiting.results.append(
            self._spill.write(encoded) if is_large and self.size > _MOST_IN_MEMORY else encoded
        )
        waiting.calls += 1 if status == "ok" else 1 + _FAILURE_CALLS
        waiting.size += size
        self.size += size

    def retry(
        self,
        call: Claimed,
        log: AttemptLog,
        delay: int,
        *,
        ran: bool,
        suspect: bool = False,
        hung: bool = False,
        harmless: bool = False,
    ) -> None:
        """`delay` is in ms."""
        text = Text(encode(log))
        self._add(
            Retry(call.batch, [str(call.index)], call.exchange, text, delay, ran, suspect, hung, harmless)
        )

    def pause(self, call: Claimed, log: AttemptLog, approval: NewApproval) -> None:
        report = Pause(call.batch, [str(call.index)], call.exchange, Text(encode(log)), approval)
        self._add(report, 1 + _PAUSE_CALLS, len(approval.arguments.data))

    def progress(self, call: Claimed, progress: Progress) -> None:
        """It takes the place of one that still waits, so that none pile up while Redis is away."""
        call.has_progress = True
        index, text = str(call.index), Text(encode(progress))
        if report := self._progress.get(key := (call.batch, index, call.exchange)):
            report.progress = text
        else:
            report = self._progress[key] = ShowProgress(call.batch, [index], call.exchange, text)
            self._add(report)

    def body_ended(self, call: Claimed) -> None:
        self._add(BodyEnded(call.batch, [str(call.index)], call.exchange))

    def take(self, with_large: bool = True) -> list[Report]:
        """As many as one script should apply."""
        self._joinable.clear()
        reports: list[Report] = []
        calls = taken = 0
        for queue in (self._large, self._small) if with_large else (self._small,):
            # Each kind has its own share of the bytes, so that neither keeps the other waiting.
            before = taken
            while queue and calls < _MOST_CALLS:
                if taken > before and taken - before + queue[0].size > _MOST_BYTES:
                    break
                waiting = queue.popleft()
                calls, taken = calls + waiting.calls, taken + waiting.size
                if isinstance(report := waiting.report, Finish):
                    report.results = self._chunk_of(waiting.results)
                elif isinstance(report, ShowProgress):
                    del self._progress[report.batch, report.indexes[0], report.exchange]
                reports.append(report)
        self.size -= taken
        return sorted(reports, key=lambda report: _ORDER.get(type(report), 0))

    def _chunk_of(self, results: list[bytes | Spilled]) -> Text:
        read = self._spill.read
        return Text(b",".join([read(each) if isinstance(each, Spilled) else each for each in results]))

    def _add(self, report: Report, calls: int = 1, size: int = 0) -> _Waiting:
        waiting = _Waiting(report, calls, size)
        (self._large if is_large(report) else self._small).append(waiting)
        self.size += size
        return waiting


def is_large(report: Report) -> bool:
    """Whether it takes more of Redis's memory than it frees."""
    if isinstance(report, Finish):
        size = len(report.results.data) // len(report.indexes) - 1  # Less a comma.
        return _is_large_end(size, report.status, report.hung)
    return isinstance(report, Pause | ShowProgress)


def _is_large_end(size: int, status: str, hung: bool) -> bool:
    # An operator waits for a cancelled call's, and a hung call's must arrive before its `BodyEnded`.
    return size > _SMALL_BYTES and status != "cancelled" and not hung
