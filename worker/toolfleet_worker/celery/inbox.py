"""Takes the messages of the queue through which Celery clients submit.

Celery's own consumer loses a message if its worker dies between popping and recording it. Until its batch
is in the ledger such a message is the only copy, so here it leaves Redis only afterwards.
"""

import asyncio
import logging
from contextlib import suppress

import msgspec
from redis import exceptions

from toolfleet_broker.errors import FleetFull, FleetUnavailable
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.messages import Handled, Incoming
from toolfleet_broker.settings import Settings
from toolfleet_worker.celery.intake import Intake, Message

_PEEK_SECONDS = 0.5
_GATHER_SECONDS = 0.01
"""While several chords arrive at once, a message at a time, this pause lets their calls share round trips."""

log = logging.getLogger("toolfleet.worker")


class Inbox:
    def __init__(self, settings: Settings) -> None:
        self.intake = Intake(settings)
        self._ledger = Ledger(settings, blocks_for=_PEEK_SECONDS)
        self._dealt_with: list[Handled] = []
        self._crowded = False

    async def serve(self) -> None:
        """Until cancelled."""
        try:
            while True:
                try:
                    await self._take()
                except (FleetUnavailable, FleetFull, exceptions.ResponseError):
                    await asyncio.sleep(0.25)
        finally:
            if self._dealt_with:
                with suppress(FleetUnavailable):
                    await self._ledger.messages.acknowledge(self._dealt_with)
            await self._ledger.close()

    async def _take(self) -> None:
        taken = await self._ledger.messages.take(self._dealt_with)
        self._dealt_with = []
        groups = await asyncio.gather(*(self._deal_with(message, taken.now) for message in taken.messages))
        self._crowded = len(set(groups) - {None}) > (0 if self._crowded else 1)
        if self._crowded and not taken.more:
            await asyncio.sleep(_GATHER_SECONDS)
        if not taken.messages:
            await self.intake.cancel_revoked()
            await self._ledger.messages.wait(_PEEK_SECONDS)

    async def _deal_with(self, incoming: Incoming, now: int) -> str | None:
        """Returns the Celery group that the task is part of."""
        group = None
        try:
            message = msgspec.json.decode(incoming.text.data, type=Message)
            group = str(message.headers.get("group") or "") or None
            again = await self.intake.accept(message, now)
        except (FleetUnavailable, FleetFull, exceptions.RedisError):
            again = now + 1000
        except Exception:
            log.exception("dropped a message that is not a toolfleet task in JSON")
            again = None
        self._dealt_with.append(Handled(incoming.number, again))
        return group
