"""Has Redis say which keys change. Unlike keyspace notifications, that needs no setting on the server."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from toolfleet_broker.redis.address import Address

_CHANNEL = "__redis__:invalidate"
_QUIET_SECONDS = 60


async def track(address: Address, prefix: str, on_change: Callable[[str], None]) -> None:
    """Report each change of a key that has this prefix, in any database. Raises Redis's errors as they are.

    It returns after a quiet minute, since a connection that was cut without a word looks just the same.
    """
    connection = address.connection()

    async def ask(*command: str) -> object:
        await connection.send_command(*command)
        return await connection.read_response()

    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_QUIET_SECONDS) as quiet:
                own_id = str(await ask("CLIENT", "ID"))
                await ask("CLIENT", "TRACKING", "ON", "REDIRECT", own_id, "BCAST", "PREFIX", prefix)
                await ask("SUBSCRIBE", _CHANNEL)
                while True:
                    _, _, keys = await connection.read_response()
                    quiet.reschedule(asyncio.get_running_loop().time() + _QUIET_SECONDS)
                    for key in keys or ():  # None, when a database is flushed.
                        on_change(key.decode(errors="replace"))
    finally:
        await connection.disconnect(nowait=True)
