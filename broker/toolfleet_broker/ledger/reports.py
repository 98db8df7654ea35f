"""What a runner says of the calls that it has claimed. scripts/lib/reports.lua applies it."""

from collections import deque

from msgspec import Struct

from toolfleet_broker.ledger.approvals import NewApproval
from toolfleet_broker.ledger.records import AttemptLog, encode
from toolfleet_broker.ledger.results import Result
from toolfleet_broker.ledger.wire import Record, Text
from toolfleet_registry.context import Progress

# What one script should apply.
_MOST_CALLS = 500
_MOST_BYTES = 1 << 20
_PAUSE_BYTES = _MOST_BYTES // 100
"""What a pause counts as, beside its arguments, since it costs Redis many times what a result does."""


class Claimed(Struct, gc=False):
    """One call that a runner has. `at` is Redis's time when it was claimed, in ms."""

    batch: str
    index: int
    exchange: int
    """The number of the exchange that claimed it. A report counts only if it names this."""
    at: float
    log: AttemptLog | None = None
    has_progress: bool = False


class Report(Record, tag_field="kind"):
    batch: str
    indexes: list[str]
    exchange: int


class Begin(Report, tag="begin"):
    """Asks whether the body may begin."""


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


class Retry(Report, tag="retry"):
    log: Text
    delay: int
    ran: bool = False
    suspect: bool = False
    """It must run alone next time."""
    hung: bool = False


class Pause(Report, tag="pause"):
    log: Text
    approval: NewApproval


class ShowProgress(Report, tag="progress"):
    progress: Text


class BodyEnded(Report, tag="body_ended"):
    """The body of a call that was reported as `hung` has ended."""


class _Finished(Struct, gc=False):
    call: Claimed
    result: bytes
    status: str
    ran: bool
    hung: bool


class Reports:
    """Reports that wait for the next exchange. `size` is their bytes."""

    def __init__(self) -> None:
        self.size = 0
        self._waiting: deque[tuple[Report | _Finished, int]] = deque()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def begin(self, call: Claimed) -> None:
        self._add(Begin(call.batch, [str(call.index)], call.exchange))

    def release(self, call: Claimed) -> None:
        self._add(Release(call.batch, [str(call.index)], call.exchange))

    def finish(self, call: Claimed, result: Result, ran: bool, hung: bool = False) -> None:
        encoded = encode(result)
        self._add(_Finished(call, encoded, result.status, ran, hung), len(encoded))

    def retry(
        self,
        call: Claimed,
        log: AttemptLog,
        delay: int,
        *,
        ran: bool,
        suspect: bool = False,
        hung: bool = False,
    ) -> None:
        """`delay` is in ms."""
        text = Text(encode(log))
        self._add(Retry(call.batch, [str(call.index)], call.exchange, text, delay, ran, suspect, hung))

    def pause(self, call: Claimed, log: AttemptLog, approval: NewApproval) -> None:
        report = Pause(call.batch, [str(call.index)], call.exchange, Text(encode(log)), approval)
        self._add(report, _PAUSE_BYTES + len(approval.arguments.data))

    def progress(self, call: Claimed, progress: Progress) -> None:
        call.has_progress = True
        self._add(ShowProgress(call.batch, [str(call.index)], call.exchange, Text(encode(progress))))

    def body_ended(self, call: Claimed) -> None:
        self._add(BodyEnded(call.batch, [str(call.index)], call.exchange))

    def take(self) -> list[Report]:
        """As many as one script should apply. Like results of one claim share a report."""
        reports: list[Report] = []
        alike: dict[object, list[_Finished]] = {}
        waiting, taken = self._waiting, 0
        for _ in range(min(len(waiting), _MOST_CALLS)):
            if taken >= _MOST_BYTES:
                break
            report, size = waiting.popleft()
            taken += size
            if isinstance(report, _Finished):
                call = report.call
                # A hung call is reported alone, since its place in the limit is its own.
                likeness = (
                    call.batch,
                    call.exchange,
                    report.status,
                    report.ran,
                    report.hung and call.index + 1,
                )
                alike.setdefault(likeness, []).append(report)
            else:
                reports.append(report)
        self.size -= taken
        return reports + [_finish_together(finished) for finished in alike.values()]

    def _add(self, report: Report | _Finished, size: int = 0) -> None:
        self._waiting.append((report, size))
        self.size += size


def _finish_together(finished: list[_Finished]) -> Finish:
    first = finished[0]
    return Finish(
        batch=first.call.batch,
        indexes=[str(each.call.index) for each in finished],
        exchange=first.call.exchange,
        results=Text(b",".join([each.result for each in finished])),
        status=first.status,
        ran=first.ran,
        simple=not any(each.call.log or each.call.has_progress for each in finished),
        hung=first.hung,
    )
