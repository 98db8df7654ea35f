"""The gateway's tokens: one hash, by name. Each operation is a single command."""

from collections.abc import Sequence

from toolfleet_broker.ledger.store import Store

_KEY = "tokens"


class Tokens:
    """A token's record is opaque here."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def add(self, name: str, record: bytes) -> None:
        """Does nothing if the name is taken."""
        await self._store.command("HSETNX", _KEY, name, record)

    async def remove(self, name: str) -> bool:
        return bool(await self._store.command("HDEL", _KEY, name))

    async def all(self) -> list[bytes]:
        return list(await self._store.command("HVALS", _KEY))

    async def read(self, names: Sequence[str]) -> list[bytes | None]:
        return list(await self._store.command("HMGET", _KEY, *names)) if names else []
