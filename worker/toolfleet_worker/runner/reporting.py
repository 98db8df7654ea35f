"""Turns the end of an attempt into a report for the ledger. Runners and recovery both use it."""

from msgspec import Raw
from msgspec.structs import replace

from toolfleet_broker.ledger.new_approval import new_approval
from toolfleet_broker.ledger.records import NULL, AttemptLog, Event, Options
from toolfleet_broker.ledger.reports import Claimed, Reports
from toolfleet_broker.ledger.results import Result
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.execution.attempt import Attempt
from toolfleet_registry.execution.gate import Grant, tell_of_edit
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.stored_changes import encode_changes
from toolfleet_registry.execution.terms import History
from toolfleet_registry.limits import MAX_SECONDS
from toolfleet_worker.runner.attempts import HANDED_BACK, ClaimedAttempt

_NO_HISTORY, _NO_LOG = History(), AttemptLog()
_MOST_EVENTS = 100
_LONGEST_DETAIL = 200


def history_of(log: AttemptLog | None) -> History:
    if log is None:
        return _NO_HISTORY
    return History(log.attempts, log.crashes, log.cleared, sum(event.harmless for event in log.events))


def report_attempt(
    attempt: ClaimedAttempt, outcome: Outcome, seconds: float, hung: bool, settings: Settings
) -> Outcome:
    """Report on an attempt that has ended, `seconds` after its claim. Returns the outcome as it is stored."""
    origin, call, refusal = attempt.origin, attempt.claimed, attempt.refusal
    reports, now = origin.reports, call.at + int(seconds * 100_000) / 100
    if outcome is HANDED_BACK:
        reports.release(call)
    elif refusal and refusal.verdict != "stop":  # The ledger has taken it back or settled it, unless:
        if refusal.verdict == "duplicate":
            reports.finish(call, _telling_of_edit(refusal.as_result(call, now), origin.grant), ran=False)
    elif outcome.status == "paused":
        report_pause(reports, call, attempt, attempt.origin.options, outcome, now, settings)
    else:
        changes, began_at = NULL, None
        if outcome.changes:
            outcome, encoded = encode_changes(outcome, attempt.ctx)
            changes = Raw(encoded)
        if origin.grant:
            tell_of_edit(outcome, origin.grant)
        if attempt.was_prepared and attempt.began and attempt.mark.began_at > origin.claimed_at:
            began_at = call.at + round((attempt.mark.began_at - origin.claimed_at) * 1000, 2)
        report_end(
            reports,
            call,
            outcome,
            now,
            began_at=began_at,
            changes=changes,
            hung=hung,
            suspect=origin.is_suspect,
        )
    return outcome


def _telling_of_edit(duplicate: Result, grant: Grant | None) -> Result:
    """Where an edit made the call a repeat, the model must hear that the result is of other arguments."""
    if grant is None or grant.edit is None:
        return duplicate
    told = Outcome(duplicate.status, duplicate.content, b"" if duplicate.text else bytes(duplicate.value))
    tell_of_edit(told, grant)
    return replace(duplicate, content=told.content, value=Raw(told.value), text=False)


def report_end(
    reports: Reports,
    call: Claimed,
    outcome: Outcome,
    now: float,
    *,
    began_at: float | None = None,
    changes: Raw = NULL,
    hung: bool = False,
    suspect: bool = False,
) -> None:
    """Settle the call, or have it retried. Times are Redis's, in ms. `began_at` is the claim's by default."""
    began_at = began_at or call.at
    harmless = call.is_unique and not history_of(call.log).after(outcome).may_have_acted
    if outcome.retry_in is None:
        result = Result.of(call.index, outcome, now, _log_after(call, outcome, began_at, None), changes)
        reports.finish(call, result, outcome.ran, hung, frees=harmless)
        return
    delay = ms(min(outcome.retry_in, MAX_SECONDS))
    kind, detail = "attempt" if outcome.ran else "unstarted", (outcome.content or "")[:_LONGEST_DETAIL]
    event = Event(kind, began_at, now, detail, until=now + delay, harmless=outcome.harmless)
    log = _log_after(call, outcome, began_at, event)
    reports.retry(call, log, delay, ran=outcome.ran, suspect=suspect, hung=hung, harmless=harmless)


def report_pause(
    reports: Reports,
    call: Claimed,
    attempt: Attempt,
    options: Options,
    outcome: Outcome,
    now: float,
    settings: Settings,
) -> None:
    """Put the call on the approval queue."""
    assert outcome.review
    approval = new_approval(
        outcome.review, attempt.tool, attempt.ctx.call_id, attempt.arguments, options, settings
    )
    reports.pause(
        call, _log_after(call, outcome, call.at, Event("approval", call.at, now, approval.id)), approval
    )


def _log_after(call: Claimed, outcome: Outcome, began_at: float, event: Event | None) -> AttemptLog:
    """`event` is given where the call goes on."""
    before, began = call.log or _NO_LOG, began_at if outcome.ran else None
    if not (call.log or event or outcome.crashed):  # Nearly every call: it ends at its first attempt.
        return AttemptLog(attempts=int(outcome.ran), first_start=began, last_start=began)
    history = history_of(call.log).after(outcome)
    return AttemptLog(
        attempts=history.attempts,
        first_start=before.first_start or began,
        crashes=history.crashes,
        cleared=history.cleared if event else None,
        events=(*_with_room(before.events), event) if event else before.events,
        last_start=None if event else began,
    )


def _with_room(events: tuple[Event, ...]) -> tuple[Event, ...]:
    """Without the oldest attempt if there are too many. Approvals always stay."""
    if len(events) < _MOST_EVENTS:
        return events
    oldest = next((event for event in events if event.kind != "approval"), None)
    return tuple(event for event in events if event is not oldest)
