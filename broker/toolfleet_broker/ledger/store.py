"""Runs the ledger's scripts, and brings what an earlier release stored up to date first."""

from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from redis import exceptions

from toolfleet_broker.errors import FormatTooNew
from toolfleet_broker.ledger.greeting import read_server_facts
from toolfleet_broker.ledger.scripts import script
from toolfleet_broker.ledger.wire import Nothing, Record, decode_reply, encode_request, evaluate
from toolfleet_broker.redis.connection import Argument, Ask, Connection
from toolfleet_broker.settings import Settings, ms

FORMAT = 2
"""Also in scripts/lib/steps.lua."""

_REPLICA_MS = 1000


class Confirmable(Record, kw_only=True):
    """The reply of a script that asks for its writes to be confirmed by this many replicas."""

    replicas: int = 0


class _Shortfall(Record):
    answering: int


T = TypeVar("T")
C = TypeVar("C", bound=Confirmable)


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
                if (stored := _stored_format(error)) is None:
                    raise
                await self._upgrade(stored)
            else:
                return decode_reply(output, reply)

    async def run_confirmed(self, name: str, request: object, reply: type[C]) -> C:
        """Like `run`, but returns only once no failover can undo the script. It may be sent several times."""
        attempt = partial(self.once_confirmed, name, request, reply)
        while (confirmed := await self.connection.patiently(attempt)) is None:
            pass
        return confirmed

    async def once_confirmed(
        self, name: str, request: object, reply: type[C], when_full: bool = False
    ) -> C | None:
        """One try. None if the replicas did not confirm it in time."""
        answer = await self.once(name, request, reply, when_full)
        return answer if not answer.replicas or await self._wait_for(answer.replicas) else None

    async def _wait_for(self, replicas: int) -> bool:
        connection, opened = self.connection, self.connection.times_opened
        patience = min(_REPLICA_MS, ms(self.settings.connect_timeout / 2))

        async def wait(ask: Ask) -> int | None:
            # On a new connection WAIT would answer at once, for none of the old one's writes.
            return await ask("WAIT", replicas, patience) if connection.times_opened == opened else None

        with suppress(exceptions.ResponseError):  # The server has become a replica itself.
            if (answering := await connection.once(wait)) is None:
                return False
            if answering >= replicas:
                return True
            await self.once("server/note_replicas", _Shortfall(answering), Nothing)
        await connection.close()  # The replica may have been promoted.
        return False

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
        await self.connection.close()  # The ledger has yet to meet this server.

    async def _on_open(self, ask: Ask) -> None:
        facts = encode_request(await read_server_facts(ask, self.settings))
        try:
            await evaluate(ask, self.connection.prefix, script("server/meet"), facts)
        except exceptions.ResponseError as error:
            if _stored_format(error) is None:  # The next script meets that refusal too, and deals with it.
                raise


def _stored_format(error: Exception) -> str | None:
    """The format for which a script refused to run, if that is the error."""
    word, *rest = str(error).split()
    return rest[0] if word == "FORMAT" else None
