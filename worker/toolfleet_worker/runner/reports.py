"""Turns the ends of attempts into the reports that reports.lua applies."""

import os
from collections import deque
from typing import Any

from msgspec import Raw, Struct

from toolfleet_broker.ledger.records import NULL, Event, Progress, Record, Request, encode
from toolfleet_broker.redis.connection import Argument
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.limits import MAX_CRASHES, MAX_SECONDS

_MOST_REPORTS = 500
_MOST_BYTES = 1 << 20
_PARK_BYTES = _MOST_BYTES // 100
"""What a pause counts as, since it costs Redis many times what a result does."""
_MOST_EVENTS = 20
_SETTLED = {
    (failed, ran, repeated): {"failed": failed, "ran": ran, "repeated": repeated}
    for failed in (False, True)
    for ran in (False, True)
    for repeated in (False, True)
}


class Claim(Struct, gc=False):
    """A worker's hold on one call. `number` is the fencing token; `at` is Redis's time in ms."""

    batch: str
    number: str
    index: int
    at: float
    progress: Progress | None = None


class Reports:
    """Reports that wait for the next exchange."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[str, Claim, tuple[bytes, ...], dict[str, Any]]] = deque()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def begin(self, claim: Claim) -> None:
        """Ask to start the body."""
        self._waiting.append(("begin", claim, (), {}))

    def release(self, claim: Claim) -> None:
        """Hand back a call whose body has not begun."""
        self._waiting.append(("release", claim, (), {}))

    def end(
        self, claim: Claim, outcome: Outcome, now: float, cleared: str | None = None, changes: Raw = NULL
    ) -> None:
        """Settle the call, or have it retried."""
        failed, ran = outcome.status != "ok", outcome.ran
        if outcome.retry_in is None:
            record = Record.of(claim.index, outcome, now, _advance(claim, outcome, None, None), changes)
            details = _SETTLED[failed, ran, claim.progress is not None]
            self._waiting.append(("settle", claim, (encode(record),), details))
            return
        event = Event("attempt", claim.at, now, (outcome.content or "")[:200])
        progress = _advance(claim, outcome, cleared, event)
        progress.claimed = None
        # Before its last chance a call runs apart from other suspects, so that only a guilty one uses it up.
        solo = outcome.crashed and progress.crashes == MAX_CRASHES - 1
        delay = ms(min(outcome.retry_in, MAX_SECONDS))
        self._waiting.append(
            ("retry", claim, (encode(progress),), {"failed": True, "ran": ran, "solo": solo, "delay": delay})
        )

    def park(self, claim: Claim, outcome: Outcome, now: float, request: Request, settings: Settings) -> None:
        """Put the call on the approval queue."""
        approval = os.urandom(12).hex()
        progress = _advance(claim, outcome, None, Event("approval", claim.at, now, approval))
        details: dict[str, Any] = {"id": approval, "digest": outcome.digest}
        details |= {"ttl": ms(settings.approval_ttl), "keep": ms(settings.decision_retention)}
        if settings.approval_webhook:
            errand = {"kind": "webhook", "approval": approval, "url": settings.approval_webhook}
            details["webhook"] = encode(errand).decode()
        self._waiting.append(
            ("park", claim, (encode(progress), encode(request), encode(outcome.arguments)), details)
        )

    def take(self) -> tuple[list[list[Any]], list[Argument]]:
        """As many as one script should apply. Results of one batch share a report."""
        waiting, size = self._waiting, 0
        reports: dict[object, tuple[list[Any], list[bytes]]] = {}
        for position in range(min(len(waiting), _MOST_REPORTS)):
            if size >= _MOST_BYTES:
                break
            kind, claim, texts, details = waiting.popleft()
            key = (claim.batch, claim.number, id(details)) if kind == "settle" else position
            if (entry := reports.get(key)) is None:
                entry = reports[key] = ([kind, claim.batch, claim.number, [], 0, details], [])
                size += _PARK_BYTES if kind == "park" else 0
            entry[0][3].append(str(claim.index))
            entry[1].extend(texts)
            size += sum(map(len, texts))
        all_texts: list[Argument] = []
        for report, own in reports.values():
            report[4] = len(own)
            all_texts += own
        return [report for report, _ in reports.values()], all_texts


_NONE = Progress()


def _advance(claim: Claim, outcome: Outcome, cleared: str | None, event: Event | None) -> Progress:
    before, began = claim.progress or _NONE, claim.at if outcome.ran else None
    events = (*before.events, event)[-_MOST_EVENTS:] if event else before.events
    counts = (before.attempts + outcome.ran, before.started or began, before.crashes + outcome.crashed)
    return Progress(*counts, cleared, events, began)
