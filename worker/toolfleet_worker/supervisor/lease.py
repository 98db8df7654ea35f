"""Renews a worker's lease from a thread of its own, so that a blocked loop or a drain does not lose it."""

import threading
import time

import redis

from toolfleet_broker.ledger.scripts import script
from toolfleet_broker.redis.address import Address
from toolfleet_broker.settings import Settings, ms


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

    def _keep(self) -> None:
        settings = self._settings
        pool = Address(settings.url, settings.connect_timeout).pool(timeout=max(0.2 * settings.lease, 0.5))
        with redis.Redis.from_pool(pool) as client:
            renew = client.register_script(script("renew").source)
            while True:
                try:
                    if now := renew(args=[f"{settings.namespace}:", self.token, ms(settings.lease)]):
                        self._renewed(now)
                except (redis.RedisError, OSError):
                    self._steady_since = float("inf")
                    pool.disconnect()
                if self._stop.wait(settings.lease / 20):
                    return

    def _renewed(self, redis_time: int) -> None:
        at = time.monotonic()
        # Redis's clock is compared too: it jumps at a failover, and runs on through a stall.
        gap = max(at - self._renewed_at, abs(redis_time - self._redis_time) / 1000)
        if gap > 0.3 * self._settings.lease or self._steady_since > at:
            self._steady_since = at
        self._renewed_at, self._redis_time = at, redis_time
