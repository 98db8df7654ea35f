"""What the Redis server says of itself."""

from functools import partial

from toolfleet_broker.ledger.store import Store
from toolfleet_broker.redis.facts import read_config, read_info


class Server:
    def __init__(self, store: Store) -> None:
        self._connection = store.connection

    async def ping(self) -> None:
        await self._connection.patiently(partial(self._connection.once, lambda ask: ask("PING")))

    async def time(self) -> float:
        """Redis's clock, in epoch seconds."""
        ask_time = partial(self._connection.once, lambda ask: ask("TIME"))
        seconds, microseconds = await self._connection.patiently(ask_time)
        return int(seconds) + int(microseconds) / 1e6

    async def info(self) -> dict[str, str]:
        """INFO's fields. Empty where the command is refused."""
        return await self._connection.patiently(partial(self._connection.once, read_info))

    async def config(self, name: str) -> str | None:
        """A setting of the server. None where CONFIG is refused."""
        return await self._connection.patiently(
            partial(self._connection.once, lambda ask: read_config(ask, name))
        )
