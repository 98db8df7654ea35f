"""Hears from Redis that a runner has a notice, such as a cancellation, so that it need not poll."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from redis import exceptions

from toolfleet_broker.ledger import Ledger

_RETRY_SECONDS = 0.25


class Notices:
    """A push that is lost only delays its notice until the next renewal of the lease."""

    def __init__(self, ledger: Ledger, worker_id: str, wake: Callable[[str], None]) -> None:
        self._ledger, self._worker_id, self._wake = ledger, worker_id, wake
        self._connection = ledger.address.connection()

    async def listen(self) -> None:
        """Until cancelled."""
        while True:
            try:
                with suppress(exceptions.RedisError, OSError):
                    await self._connection.send_command(
                        "SUBSCRIBE", self._ledger.pushes.of_worker(self._worker_id)
                    )
                    while True:
                        kind, _, token = await self._connection.read_response()
                        if kind == b"message":
                            self._wake(token.decode())
            finally:
                await self.reconnect()
            await asyncio.sleep(_RETRY_SECONDS)

    async def reconnect(self) -> None:
        """After an outage, since a connection that was cut without a word looks just like a quiet one."""
        await self._connection.disconnect(nowait=True)
