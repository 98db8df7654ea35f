"""Removes what Redis holds of one identity. Whoever waits for something of it is still answered."""

import os
from collections.abc import Callable
from functools import partial

import msgspec

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.followups import Followup
from toolfleet_broker.ledger.search import PLACES_A_SECOND

_MOST_ROUNDS = 3
"""A task that ends during one round can send its chain's next, which the next round finds. But an identity
that goes on submitting must not keep this from ending."""


class Erasure(msgspec.Struct):
    """What was removed."""

    batches: int = 0
    calls: int = 0
    approvals: int = 0
    """These stay in the history with who decided and when, but without the identity and the arguments."""


async def erase(ledger: Ledger, identity: str, by: str) -> Erasure:
    nonce, erasure = os.urandom(8).hex(), None
    while True:
        era = await ledger.server.era()
        removed = await _remove_all(ledger, identity)
        erasure = erasure or removed  # Another go finds only what the first has counted.
        await ledger.operations.record_erasure(identity, by, erasure.calls, nonce)
        if await ledger.server.era() == era:  # Otherwise a failover may have undone any of the steps.
            return erasure


async def _remove_all(ledger: Ledger, identity: str) -> Erasure:
    from toolfleet_broker.celery.blanks import blank_followup, blank_item  # Celery is slow to import.
    from toolfleet_broker.celery.erasing import blank_messages

    erasure, blank = Erasure(), partial(blank_followup, identity)
    # Results go first, since cancelling a call can complete a chord, whose body would get them.
    async for batch_id in ledger.erasing.undelivered(identity):
        await _blank_batch(ledger, batch_id, blank, erasure)
    await ledger.erasing.replace_results(identity, blank_item)
    for _ in range(_MOST_ROUNDS):
        messages, batches_before = await blank_messages(ledger, identity), erasure.batches
        await _erase_batches(ledger, identity, blank, erasure)
        if not messages and erasure.batches == batches_before:
            break
    await ledger.erasing.replace_results(identity, blank_item)
    erasure.approvals = await ledger.approvals.erase(identity)
    await ledger.erasing.erase_passes(identity)
    await ledger.erasing.erase_copies(identity)
    return erasure


async def _erase_batches(
    ledger: Ledger, identity: str, blank: Callable[[Followup], Followup], counts: Erasure
) -> None:
    newest = round((await ledger.server.time() + 0.001) * PLACES_A_SECOND)
    while (page := await ledger.erasing.erase_batches(identity, newest)).more:
        counts.batches += page.batches
        counts.calls += page.calls
        for batch_id in page.followed:
            await _blank_batch(ledger, batch_id, blank, counts)


async def _blank_batch(
    ledger: Ledger, batch_id: str, blank: Callable[[Followup], Followup], counts: Erasure
) -> None:
    calls, followups = await ledger.erasing.read_followups(batch_id)
    blanks = {name: blank(each) for name, each in followups.items()}
    if await ledger.erasing.blank_batch(batch_id, blanks):
        counts.batches += 1
        counts.calls += calls
