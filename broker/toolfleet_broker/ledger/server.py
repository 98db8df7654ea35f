"""What the Redis server says of itself."""

from collections.abc import Mapping, Sequence
from functools import partial

from toolfleet_broker.ledger.greeting import ServerFacts, read_server_facts
from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Record
from toolfleet_broker.redis.facts import read_info, read_usage


class LargeBatch(Record):
    id: str
    bytes: int
    done: bool = False
    undelivered: bool = False
    """It is kept, even if it was deleted, until its webhook or its `then` has been sent."""

    def describe(self) -> str:
        return f"{self.id} ({_mib(self.bytes)}{', kept for its webhook or then' if self.undelivered else ''})"


class _Largest(Record):
    most: int = 0
    batches: Sequence[LargeBatch] = ()
    sizes: Mapping[str, int] = {}


class Memory(Record):
    """The server's `Usage`, and what takes most of it."""

    used: int
    most: int
    largest: Sequence[LargeBatch]
    history: int
    """About how many bytes the closed approvals take."""
    unique_results: int

    @property
    def is_full(self) -> bool:
        return 0 < self.most < self.used

    def explain(self) -> str:
        """Why calls wait while Redis is full, and what to do."""
        named = ", ".join(batch.describe() for batch in self.largest)
        kept = {
            "The approvals' history takes": self.history,
            "Results for unique_by take": self.unique_results,
        }
        return (
            f"Redis uses {self.used / 2**20:.0f} MiB of its maxmemory of {self.most / 2**20:.0f} MiB, "
            f"so submits are refused and workers hold back. "
            f"{f'The largest batches are {named}. ' if named else ''}"
            + "".join(f"{what} {_mib(size)}. " for what, size in kept.items() if size > self.used / 100)
            + "Delete or cancel batches, free old data with `toolfleet prune`, or raise maxmemory"
        )


def _mib(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


class Server:
    def __init__(self, store: Store) -> None:
        self._store, self._connection = store, store.connection

    async def ping(self) -> None:
        await self._connection.patiently(partial(self._connection.once, lambda ask: ask("PING")))

    async def time(self) -> float:
        """Redis's clock, in epoch seconds."""
        ask_time = partial(self._connection.once, lambda ask: ask("TIME"))
        seconds, microseconds = await self._connection.patiently(ask_time)
        return int(seconds) + int(microseconds) / 1e6

    async def era(self) -> bytes | None:
        """It changes whenever Redis may have lost writes. See scripts/lib/server.lua."""
        era: bytes | None = await self._store.command("HGET", "server", "era")
        return era

    async def info(self) -> dict[str, str]:
        """INFO's fields. Empty where the command is refused."""
        return await self._connection.patiently(partial(self._connection.once, read_info))

    async def memory(self) -> Memory:
        usage = await self._connection.patiently(partial(self._connection.once, read_usage))
        largest = await self._store.run("server/largest", _Largest(most=5), _Largest)
        history, unique_results = (largest.sizes.get(kind, 0) for kind in ("history", "unique_results"))
        return Memory(usage.used, usage.most, largest.batches, history, unique_results)

    async def consult_sentinels(self) -> None:
        """One try. Their word lets the fleet go on without a replica for a few seconds more."""
        await self._store.note_replicas()

    async def facts(self) -> ServerFacts:
        read = partial(read_server_facts, settings=self._store.settings)
        return await self._connection.patiently(partial(self._connection.once, read))
