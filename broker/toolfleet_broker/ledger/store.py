"""Runs the ledger's scripts, and brings what an earlier release stored up to date first."""

from functools import partial
from typing import Any, TypeVar

from redis import exceptions

from toolfleet_broker.errors import FormatTooNew
from toolfleet_broker.ledger.scripts import script
from toolfleet_broker.ledger.wire import decode_reply, encode_request, evaluate
from toolfleet_broker.redis.connection import Argument, Ask, Connection
from toolfleet_broker.settings import Settings

FORMAT = 2
"""Also in scripts/lib/steps.lua."""

T = TypeVar("T")


class Store:
    def __init__(self, settings: Settings, blocks_for: float = 0) -> None:
        self.settings = settings
        self.connection = Connection(settings, self._on_open, blocks_for)

    def key(self, name: str) -> str:
        return self.connection.prefix + name

    async def run(self, name: str, request: object, reply: type[T]) -> T:
        """Run a script, trying again for `connect_timeout` while Redis is out of reach."""
        return await self.connection.patiently(partial(self.once, name, request, reply))

    async def once(self, name: str, request: object, reply: type[T], when_full: bool = False) -> T:
        """One try. `FleetUnavailable` leaves open whether Redis applied it."""
        connection, source, arguments = self.connection, script(name, when_full), encode_request(request)
        while True:
            try:
                output = await connection.once(
                    lambda ask: evaluate(ask, connection.prefix, source, arguments)
                )
            except exceptions.ResponseError as error:
                word, _, stored = str(error).partition(" ")
                if word != "FORMAT":
                    raise
                await self._upgrade(stored.split()[0])
            else:
                return decode_reply(output, reply)

    async def command(self, command: str, key: str, *arguments: Argument) -> Any:
        """Like `run`, for a plain command on one key of the namespace. It must be safe to repeat."""
        send = partial(self.connection.once, lambda ask: ask(command, self.key(key), *arguments))
        return await self.connection.patiently(send)

    async def _upgrade(self, stored: str) -> None:
        if float(stored) > FORMAT:
            raise FormatTooNew(
                f"namespace {self.settings.namespace!r} is stored in format {stored}, and this toolfleet "
                f"reads up to format {FORMAT}. Upgrade toolfleet"
            )
        from toolfleet_broker.ledger.migration import migrate

        await migrate(self.connection)

    async def _on_open(self, ask: Ask) -> None:
        """Nothing depends on the server yet."""
