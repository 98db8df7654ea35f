"""Renews a worker's lease from a thread of its own, so that a blocked loop or a drain does not lose it."""

import asyncio
import threading
import time

from msgspec.structs import replace

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.settings import Settings
from toolfleet_registry.errors import ToolfleetError


class Lease:
    """One lease covers every call that the worker holds."""

    def __init__(self, settings: Settings) -> None:
        self.token = ""
        self._settings = settings
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="toolfleet-lease", daemon=True)
        self._steady_since = self._renewed_at = -settings.lease
        self._redis_time = 0

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def judgement_time(self) -> int | None:
        """Redis's time at the last renewal, if this worker may judge others' leases by it.

        After an outage every lease looks expired. So a worker judges only once it has been in steady
        touch with Redis for long enough that the living have renewed too.
        """
        steady = self._renewed_at - self._steady_since >= 0.6 * self._settings.lease
        return self._redis_time if steady else None

    def holds(self) -> bool:
        return time.monotonic() - self._renewed_at < self._settings.lease

    def _keep(self) -> None:
        timeout = max(0.2 * self._settings.lease, 0.5)
        ledger = Ledger(replace(self._settings, connect_timeout=timeout))
        with asyncio.Runner() as loop:
            while True:
                try:
                    if not (renewed := loop.run(ledger.runners.renew([self.token]))).retired:
                        self._renewed(renewed.now)
                except ToolfleetError:
                    self._steady_since = float("inf")
                if self._stop.wait(self._settings.lease / 20):
                    return loop.run(ledger.close())

    def _renewed(self, redis_time: int) -> None:
        at = time.monotonic()
        # Redis's clock is compared too: it jumps at a failover, and runs on through a stall.
        gap = max(at - self._renewed_at, abs(redis_time - self._redis_time) / 1000)
        if gap > 0.3 * self._settings.lease or self._steady_since > at:
            self._steady_since = at
        self._renewed_at, self._redis_time = at, redis_time
