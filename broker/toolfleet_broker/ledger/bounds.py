"""How much the fleet keeps of failures and events. scripts/lib/bounds.lua says why that is stored."""

from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record
from toolfleet_broker.redis.facts import read_info
from toolfleet_broker.settings import ms

_MOST_OF_MEMORY = 0.25
"""The share of Redis's `maxmemory` that failures may take, so that they never crowd out new work."""


class Bounds(Record):
    events: int
    failures: int
    failure_bytes: int
    failure_retention: int


async def store_bounds(store: Store) -> None:
    """Make these settings the fleet's."""
    settings, connection = store.settings, store.connection
    info = await connection.patiently(lambda: connection.once(read_info))
    share = int(int(info.get("maxmemory", 0)) * _MOST_OF_MEMORY)
    most_bytes = min(settings.max_failure_bytes, share or settings.max_failure_bytes)
    bounds = Bounds(settings.max_events, settings.max_failures, most_bytes, ms(settings.failure_retention))
    await store.run("operations/set_bounds", bounds, Nothing)
