"""Brings what an earlier release stored up to the present format.

The first client to meet format 1 does it, while the others wait. Meanwhile the format is "1.5", which every
release refuses to work on, so the data stands still. The place that it has reached is stored, and each page
can be run again, so another client goes on if this one is killed.
"""

import asyncio
import logging

from toolfleet_broker.errors import FleetUnavailable
from toolfleet_broker.ledger.migration.format_1 import FromFormat1
from toolfleet_broker.ledger.migration.migrator import LockLost, Migrator
from toolfleet_broker.redis.connection import Connection

_UNDER_WAY = "1.5"
_KEYS_A_PAGE = 200

log = logging.getLogger("toolfleet.client")


async def migrate(connection: Connection) -> None:
    """Returns once the data is in format 2."""
    while True:
        try:
            return await _migrate(Migrator(connection), connection.settings.namespace)
        except LockLost:
            await asyncio.sleep(0.1)


async def _migrate(redis: Migrator, namespace: str) -> None:
    format_key, place_key, old = redis.key("format"), redis.key("migration"), FromFormat1(redis)
    stored, cursor = await redis.lock([("GET", format_key), ("GET", place_key)])
    if stored == b"1":
        if await old.has_live_workers():
            await redis.unlock()
            raise FleetUnavailable(
                f"namespace {namespace!r} has workers of an earlier toolfleet, whose stored format this one "
                "must upgrade. Stop them first; one that was killed counts until its lease ends"
            )
        log.warning("upgrading what namespace %r has stored to format 2", namespace)
        await redis.run([*await old.first_commands(), ("SET", format_key, _UNDER_WAY)])
    elif stored != _UNDER_WAY.encode():
        return await redis.unlock()
    cursor = cursor or b"0"
    while True:
        cursor, keys = await redis.one("SCAN", cursor, "MATCH", redis.key("*"), "COUNT", _KEYS_A_PAGE)
        await old.convert([key.decode() for key in dict.fromkeys(keys)])
        if cursor == b"0":
            return await redis.unlock(("SET", format_key, 2), ("DEL", place_key))
        await redis.one("SET", place_key, cursor)
