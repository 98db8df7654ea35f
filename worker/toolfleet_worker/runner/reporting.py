"""Turns the end of an attempt into a report for the ledger. Runners and recovery both use it."""

import os

from msgspec import Raw

from toolfleet_broker.ledger.approvals import NewApproval, Request
from toolfleet_broker.ledger.new_batch import followup_call
from toolfleet_broker.ledger.records import NULL, AttemptLog, Event, encode
from toolfleet_broker.ledger.reports import Claimed, Reports
from toolfleet_broker.ledger.results import Result
from toolfleet_broker.ledger.wire import Text
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.execution.attempt import Attempt
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.terms import History
from toolfleet_registry.limits import MAX_SECONDS

NO_HISTORY = History()
_NO_LOG = AttemptLog()
_MOST_EVENTS = 20
_LONGEST_DETAIL = 200


def history_of(log: AttemptLog | None) -> History:
    return History(log.attempts, log.crashes, log.cleared) if log else NO_HISTORY


def report_end(
    reports: Reports,
    call: Claimed,
    outcome: Outcome,
    now: float,
    *,
    changes: Raw = NULL,
    hung: bool = False,
    suspect: bool = False,
) -> None:
    """Settle the call, or have it retried. `now` is Redis's time in ms."""
    if outcome.retry_in is None:
        result = Result.of(call.index, outcome, now, _log_after(call, outcome, None), changes)
        reports.finish(call, result, outcome.ran, hung)
        return
    log = _log_after(call, outcome, Event("attempt", call.at, now, (outcome.content or "")[:_LONGEST_DETAIL]))
    delay = ms(min(outcome.retry_in, MAX_SECONDS))
    reports.retry(call, log, delay, ran=outcome.ran, suspect=suspect, hung=hung)


def report_pause(
    reports: Reports, call: Claimed, attempt: Attempt, outcome: Outcome, now: float, settings: Settings
) -> None:
    """Put the call on the approval queue."""
    id, url, ctx = os.urandom(12).hex(), settings.approval_webhook, attempt.ctx
    approval = NewApproval(
        id=id,
        request=Text(encode(Request(ctx.call_id, attempt.tool.description, ctx.identity, ctx.session_id))),
        arguments=Text(encode(outcome.review.shown.masked() if outcome.review else {})),
        digest=outcome.digest or "",
        ttl=ms(settings.approval_ttl),
        retention=ms(settings.decision_retention),
        webhook=Text(followup_call({"kind": "webhook", "approval": id, "url": url})) if url else None,
    )
    reports.pause(call, _log_after(call, outcome, Event("approval", call.at, now, id)), approval)


def _log_after(call: Claimed, outcome: Outcome, event: Event | None) -> AttemptLog:
    """`event` is given where the call goes on."""
    before, began = call.log or _NO_LOG, call.at if outcome.ran else None
    history = history_of(call.log).after(outcome)
    return AttemptLog(
        attempts=history.attempts,
        first_start=before.first_start or began,
        crashes=history.crashes,
        cleared=history.cleared if event else None,
        events=(*before.events, event)[-_MOST_EVENTS:] if event else before.events,
        last_start=None if event else began,
    )
