"""Turns the ends of attempts into reports."""

import os

from msgspec import Raw

from toolfleet_broker.ledger.approvals import NewApproval, Request
from toolfleet_broker.ledger.new_batch import followup_call
from toolfleet_broker.ledger.records import NULL, AttemptLog, Event, encode
from toolfleet_broker.ledger.reports import Claimed, Reports
from toolfleet_broker.ledger.results import Result
from toolfleet_broker.ledger.wire import Text
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.limits import MAX_CRASHES, MAX_SECONDS

_MOST_EVENTS = 20
_NO_PAST = AttemptLog()


def report_end(
    reports: Reports,
    call: Claimed,
    outcome: Outcome,
    now: float,
    cleared: str | None = None,
    changes: Raw = NULL,
) -> None:
    """Settle the call, or have it retried."""
    if outcome.retry_in is None:
        result = Result.of(call.index, outcome, now, _advance(call, outcome, None, None), changes)
        reports.finish(call, result, outcome.ran)
        return
    log = _advance(call, outcome, cleared, Event("attempt", call.at, now, (outcome.content or "")[:200]))
    log.last_start = None
    # Before its last chance a call runs apart from other suspects, so that only a guilty one uses it up.
    suspect = outcome.crashed and log.crashes == MAX_CRASHES - 1
    reports.retry(call, log, ms(min(outcome.retry_in, MAX_SECONDS)), ran=outcome.ran, suspect=suspect)


def report_pause(
    reports: Reports, call: Claimed, outcome: Outcome, now: float, request: Request, settings: Settings
) -> None:
    """Put the call on the approval queue."""
    id, url = os.urandom(12).hex(), settings.approval_webhook
    approval = NewApproval(
        id=id,
        request=Text(encode(request)),
        arguments=Text(encode(outcome.arguments)),
        digest=outcome.digest or "",
        ttl=ms(settings.approval_ttl),
        retention=ms(settings.decision_retention),
        webhook=Text(followup_call({"kind": "webhook", "approval": id, "url": url})) if url else None,
    )
    reports.pause(call, _advance(call, outcome, None, Event("approval", call.at, now, id)), approval)


def _advance(call: Claimed, outcome: Outcome, cleared: str | None, event: Event | None) -> AttemptLog:
    before, began = call.log or _NO_PAST, call.at if outcome.ran else None
    return AttemptLog(
        attempts=before.attempts + outcome.ran,
        first_start=before.first_start or began,
        crashes=before.crashes + outcome.crashed,
        cleared=cleared,
        events=(*before.events, event)[-_MOST_EVENTS:] if event else before.events,
        last_start=began,
    )
