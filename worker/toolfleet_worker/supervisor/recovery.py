"""Recovers the calls of workers that are gone. Every worker does this; none is the leader."""

import logging
from typing import Any

import msgspec

from toolfleet_broker.ledger.records import ERRANDS, CatalogEntry, Progress, encode
from toolfleet_broker.redis.connection import Link
from toolfleet_registry.execution.outcomes import Outcome, after_crash
from toolfleet_registry.limits import MAX_CRASHES
from toolfleet_worker.runner.reports import Claim, Reports

log = logging.getLogger("toolfleet.worker")


async def reconcile(link: Link, expired_before: int | None, leaving: str = "") -> None:
    """End the leases that ran out, and that of a worker that is leaving. Rerun or settle their calls."""
    while found := await link.run("orphans", leaving, expired_before or ""):
        now, token, calls = found
        reports = Reports()
        for call in calls:
            _recover(reports, now, *call)
        log.warning("recovering %d calls of worker %s, which is gone", len(calls), token.decode())
        while reports:
            taken, texts = reports.take()
            await link.run("recover", token, encode(taken), *texts)


def _recover(reports: Reports, now: int, batch: bytes, index: bytes, hold: bytes, *about: Any) -> None:
    state, stored, batch_retries, listed = about
    number, lane, _ = hold.decode().split("\t", 2)
    claim = Claim(
        batch.decode(), number, int(index), now, msgspec.json.decode(stored or b"[]", type=Progress)
    )
    assert claim.progress is not None
    attempts, crashes = claim.progress.attempts, claim.progress.crashes
    if lane == ERRANDS or state is None:
        reports.release(claim)
    elif state.startswith(b"claimed"):
        # Its body had not begun. The crash still counts, in case it was an approver that killed the worker.
        effect = "The tool may have run." if attempts else "The tool did not run."
        content = (
            f"Error: the call was lost: its worker died {crashes + 1} times before it could start. {effect}"
        )
        reports.end(
            claim,
            Outcome("lost", content, crashed=True, retry_in=0 if crashes + 1 < MAX_CRASHES else None),
            now,
        )
    else:
        tool = msgspec.json.decode(listed, type=CatalogEntry) if listed else CatalogEntry("", 0, False, False)
        retries = int(batch_retries or 0) if tool.retries is None else tool.retries
        outcome = after_crash(
            "its worker stopped while it ran",
            attempt=attempts + 1,
            crashes=crashes,
            retries=retries,
            idempotent=tool.idempotent,
        )
        reports.end(claim, outcome, now, claim.progress.cleared)
