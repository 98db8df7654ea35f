"""Recovers the calls of workers that are gone. Every worker does this; none is the leader."""

import logging

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.reports import Claimed, Reports
from toolfleet_broker.ledger.runners import AbandonedCall
from toolfleet_registry.execution.outcomes import Outcome, after_crash
from toolfleet_registry.limits import MAX_CRASHES
from toolfleet_worker.runner.reports import report_end

log = logging.getLogger("toolfleet.worker")


async def recover(ledger: Ledger, runner: str | None = None) -> None:
    """Rerun or settle the calls of this retired runner, or of any."""
    while (abandoned := await ledger.runners.abandoned(runner)).calls:
        reports = Reports()
        for call in abandoned.calls:
            _recover(reports, abandoned.now, call)
        log.warning("recovering %d calls of worker %s, which is gone", len(abandoned.calls), abandoned.runner)
        while reports:
            await ledger.runners.recover(abandoned.runner, reports.take())


def _recover(reports: Reports, now: int, abandoned: AbandonedCall) -> None:
    past = abandoned.read_log()
    call = Claimed(abandoned.batch, abandoned.index, abandoned.exchange, abandoned.since, past)
    if abandoned.kind == "followup":
        reports.release(call)
        return
    if abandoned.state == "claimed":
        # Its body had not begun. The crash still counts, in case it was an approver that killed the worker.
        effect = "The tool may have run." if past.attempts else "The tool did not run."
        content = f"Error: the call was lost: its worker died {past.crashes + 1} times before it could start."
        content += f" {effect}"
        outcome = Outcome(
            "lost", content, crashed=True, retry_in=0 if past.crashes + 1 < MAX_CRASHES else None
        )
        report_end(reports, call, outcome, now)
        return
    outcome = after_crash(
        "its worker stopped while it ran",
        attempt=past.attempts + 1,
        crashes=past.crashes,
        retries=abandoned.retries,
        idempotent=abandoned.idempotent,
    )
    report_end(reports, call, outcome, now, past.cleared)
