"""A worker's renewals of its runners' leases."""

from collections.abc import Sequence

from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Record
from toolfleet_broker.settings import Settings, ms


class _Renew(Record):
    runners: Sequence[str]
    lease: int
    trouble: str
    has_sentinels: bool = False
    renewed_at: int | None = None


class Renewed(Record):
    """See scripts/runners/renew.lua."""

    now: int
    next_timer: int | None = None
    retired: Sequence[str] = ()
    noticed: Sequence[str] = ()
    has_work: bool = False
    suspects: int = 0
    has_deaths: bool = False
    needs_sentinels: bool = False
    era: str | None = None
    lost_after: int | None = None


class Leases:
    """It has a connection of its own, so that no other command delays a renewal."""

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._renewed_at: int | None = None

    async def renew(self, runners: Sequence[str], trouble: str = "") -> Renewed:
        """One try. `trouble` says why the worker can't work."""
        store = self._store
        has_sentinels = store.connection.address.url.sentinel
        request = _Renew(runners, ms(store.settings.lease), trouble, has_sentinels, self._renewed_at)
        renewed = await store.once("runners/renew", request, Renewed)
        if renewed.era is None:
            # A flush breaks no connection, and the ledger learns of its server only from a new one.
            await store.connection.close()
            renewed = await store.once("runners/renew", request, Renewed)
        self._renewed_at = store.heard_at = renewed.now
        return renewed

    async def close(self) -> None:
        await self._store.connection.close()
