"""Removes what Redis holds of one identity."""

import msgspec

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.search import PLACES_A_SECOND


class Erasure(msgspec.Struct):
    """What was removed."""

    batches: int = 0
    calls: int = 0
    approvals: int = 0
    """These stay in the history with who decided and when, but without the identity and the arguments."""
    deferred: int = 0
    """Batches that go only once their `then` or their webhook has had the results. Erase again to check."""


async def erase(ledger: Ledger, identity: str, by: str) -> Erasure:
    # Batches that come later stay, or an identity that goes on submitting would keep this from ending.
    newest, erasure = round((await ledger.server.time() + 0.001) * PLACES_A_SECOND), Erasure()
    after = "0"
    while (page := await ledger.operations.erase_page(identity, after, newest)).more:
        after = page.after
        erasure.batches += page.batches
        erasure.calls += page.calls
        erasure.deferred += page.deferred
    erasure.approvals = await ledger.approvals.erase(identity)
    await ledger.operations.record("identity.erased", by=by, count=erasure.calls)
    return erasure
