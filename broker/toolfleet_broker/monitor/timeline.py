"""A call's life as stretches of time. Times are in ms here, and in seconds in a `Span`."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import msgspec

from toolfleet_broker.ledger.batches import Standing
from toolfleet_broker.ledger.records import AttemptLog
from toolfleet_broker.ledger.results import Result


class Span(msgspec.Struct):
    """One stretch of a call's life, in epoch seconds: `queued`, `attempt`, `back_off` or `approval`."""

    kind: str
    start: float
    end: float | None
    detail: str = ""


class _Start(NamedTuple):
    kind: str
    at: float
    detail: str = ""


def approval_ids(log: AttemptLog) -> list[str]:
    return [event.detail for event in log.events if event.kind == "approval"]


def of_ended(created: int, result: Result, decided: Mapping[str, int]) -> list[Span]:
    """`decided` says when each approval was."""
    log, end = result.log, result.finished or created
    starts = _past(created, log, decided, log.attempts - bool(log.last_start))
    if log.last_start:
        starts.append(_Start("attempt", log.last_start, result.status))
    elif len(starts) > 1 and starts[-1].kind == "queued" and starts[-1].at >= end:
        starts.pop()  # It ended in its back-off, or with its approval.
    return _spans(starts, end)


def of_unfinished(created: int, standing: Standing, decided: Mapping[str, int]) -> list[Span]:
    state = standing.state
    starts = _past(created, standing.log, decided, standing.log.attempts)
    if state.runner and state.since:
        starts.append(_Start("attempt", state.since))
    elif state.state == "retrying" and len(starts) > 1 and starts[-1].kind == "queued":
        starts.pop()
    return _spans(starts, None)


def _past(created: int, log: AttemptLog, decided: Mapping[str, int], attempts: int) -> list[_Start]:
    """`attempts` is how many the past has had. The log has only the latest of very many."""
    starts = [_Start("queued", created), *_logged(log, decided)]
    logged = [position for position, start in enumerate(starts) if start.kind == "attempt"]
    if logged and log.first_start and (earlier := attempts - len(logged)) > 0:
        detail = f"{earlier} earlier attempts, with their back-offs"
        starts.insert(logged[0], _Start("attempt", log.first_start, detail))
    return starts


def _logged(log: AttemptLog, decided: Mapping[str, int]) -> Iterator[_Start]:
    for event in log.events:
        if event.kind == "approval":
            yield _Start("approval", event.end, event.detail)
            queued_at: float | None = decided.get(event.detail)
        else:
            if event.kind == "attempt":
                yield _Start("attempt", event.start, event.detail)
            yield _Start("back_off", event.end)
            queued_at = event.until
        if queued_at:
            yield _Start("queued", queued_at)


def _spans(starts: list[_Start], end: float | None) -> list[Span]:
    # A runner reckons Redis's time from its own clock, so neighbours can be a moment out of order.
    spans = [Span(start.kind, start.at / 1000, None, start.detail) for start in starts]
    for span, following in pairwise(spans[1:]):
        if span.kind == "queued":
            span.start = min(span.start, following.start)
    for span, following in pairwise(spans):
        span.end = following.start = max(following.start, span.start)
    spans[-1].end = end and max(end / 1000, spans[-1].start)
    return spans
