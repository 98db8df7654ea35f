"""Waits on a pool's queue, so that Redis wakes an idle runner directly."""

import asyncio
from collections.abc import Callable

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.settings import Settings
from toolfleet_worker.runner.outages import OUTAGE

_WAIT_SECONDS = 30
_RETRY_SECONDS = 0.25


class WakeUps:
    """Takes one message each time that the runner is idle, so that a busy runner leaves them to others."""

    def __init__(self, settings: Settings, on_message: Callable[[], None]) -> None:
        self._settings, self._on_message = settings, on_message
        self.wanted = asyncio.Event()

    async def listen(self, pool: str) -> None:
        """Until cancelled."""
        ledger = Ledger(self._settings, blocks_for=_WAIT_SECONDS)
        try:
            while True:
                await self.wanted.wait()
                try:
                    if await ledger.runners.wait_for_message(pool, _WAIT_SECONDS):
                        self.wanted.clear()
                        self._on_message()
                except OUTAGE:
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            await ledger.close()
