"""How much the fleet keeps of failures and events. scripts/lib/bounds.lua says why that is stored."""

import math

from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record
from toolfleet_broker.redis.facts import read_info
from toolfleet_broker.settings import ms

# The shares of Redis's `maxmemory` that each may take. Both grow while Redis is full, as calls are
# cancelled, and must never crowd out new work.
_SHARE_OF_FAILURES, _SHARE_OF_EVENTS = 0.25, 0.05
_BYTES_AN_EVENT = 140


class Bounds(Record):
    events: int
    failures: int
    failure_bytes: int
    failure_retention: int


async def store_bounds(store: Store) -> None:
    """Make these settings the fleet's."""
    settings, connection = store.settings, store.connection
    info = await connection.patiently(lambda: connection.once(read_info))
    memory = int(info.get("maxmemory", 0)) or math.inf
    events = int(min(settings.max_events, memory * _SHARE_OF_EVENTS / _BYTES_AN_EVENT))
    failure_bytes = int(min(settings.max_failure_bytes, memory * _SHARE_OF_FAILURES))
    bounds = Bounds(events, settings.max_failures, failure_bytes, ms(settings.failure_retention))
    await store.run("operations/set_bounds", bounds, Nothing)
