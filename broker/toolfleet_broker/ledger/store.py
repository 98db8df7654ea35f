"""Runs the ledger's scripts, and brings what an earlier release stored up to date first."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from redis import exceptions

from toolfleet_broker.errors import FleetUnavailable, FormatTooNew
from toolfleet_broker.ledger.admission import FAR_PAST_FULL, NO_CEILING, Admission, Ceiling
from toolfleet_broker.ledger.greeting import Met, read_server_facts
from toolfleet_broker.ledger.scripts import script
from toolfleet_broker.ledger.wire import Record, ask_script, decode_reply, encode_request, run_script
from toolfleet_broker.redis.connection import Argument, Ask, Connection
from toolfleet_broker.settings import Settings, ms

FORMAT = 2
"""Also in scripts/lib/steps.lua."""

_REPLICA_MS = 1000


class Confirmable(Record, kw_only=True):
    """The reply of a script that asks for its writes to be confirmed by this many replicas."""

    replicas: int = 0


class _Replicas(Record):
    answering: int | None = None
    has_sentinels: bool = False
    vouched_for: str | None = None


class _ReplicasReply(Record):
    is_stuck: bool = False


T = TypeVar("T")
C = TypeVar("C", bound=Confirmable)


class RunScript(Protocol):
    async def __call__(self, name: str, request: object, reply: type[T], /) -> T: ...


class Store:
    def __init__(self, settings: Settings, blocks_for: float = 0) -> None:
        self.settings = settings
        self.connection = Connection(settings, self._on_open, blocks_for)
        self.heard_at: int | None = None
        """The latest time that this client saw the ledger write down. A log that ends earlier is old."""
        self.after_loss: Callable[[RunScript, int, int], Awaitable[None]] | None = None
        """Runs before any other command once Redis has lost writes. It gets `lost_after`, and the time."""
        self._clock_offset = 0.0
        self._admission = Admission(self.connection)

    def key(self, name: str) -> str:
        return self.connection.prefix + name

    async def run(self, name: str, request: object, reply: type[T]) -> T:
        """Run a script, trying again for `connect_timeout` while Redis is out of reach."""
        return await self.connection.patiently(partial(self.once, name, request, reply))

    async def once(
        self,
        name: str,
        request: object,
        reply: type[T],
        ceiling: Ceiling | None = None,
        on_send: Callable[[int], None] | None = None,
    ) -> T:
        """One try. `FleetUnavailable` leaves open whether Redis applied it.

        With a `ceiling`, a full Redis runs it too.
        `on_send` is given Redis's time, or a little less, if the request leaves for a server that may get it.
        """
        connection, arguments = self.connection, encode_request(request)
        source = script(name, when_full=ceiling is not None)
        ceiling = ceiling or (FAR_PAST_FULL if source.needs_room else NO_CEILING)

        def send(ask: Ask) -> Awaitable[Any]:
            if on_send and not connection.was_hung_up_on:
                on_send(int(self._clock_offset + 1000 * time.monotonic()))
            return run_script(ask, connection.prefix, source, arguments)

        while True:
            try:
                output = await self._admission.send(sum(map(len, arguments)), ceiling, send)
            except exceptions.ResponseError as error:
                if (stored := _stored_format(error)) is None:
                    raise
                await self._upgrade(stored)
            else:
                return decode_reply(output, reply)

    async def run_confirmed(
        self,
        name: str,
        request: object,
        reply: type[C],
        ceiling: Ceiling | None = None,
        on_send: Callable[[int], None] | None = None,
    ) -> C:
        """Like `run`, but returns only once no failover can undo the script. It may be sent several times."""
        attempt = partial(self.once_confirmed, name, request, reply, ceiling, on_send)
        while (confirmed := await self.connection.patiently(attempt)) is None:
            pass
        return confirmed

    async def once_confirmed(
        self,
        name: str,
        request: object,
        reply: type[C],
        ceiling: Ceiling | None = None,
        on_send: Callable[[int], None] | None = None,
    ) -> C | None:
        """One try. None if the replicas did not confirm it in time."""
        answer = await self.once(name, request, reply, ceiling, on_send)
        return answer if not answer.replicas or await self._wait_for(answer.replicas) else None

    async def _wait_for(self, replicas: int) -> bool:
        connection, opened = self.connection, self.connection.times_opened
        patience = min(_REPLICA_MS, ms(self.settings.connect_timeout / 2))

        async def wait(ask: Ask) -> int | None:
            # On a new connection WAIT would answer at once, for none of the old one's writes.
            return await ask("WAIT", replicas, patience) if connection.times_opened == opened else None

        is_stuck = False
        with suppress(exceptions.ResponseError):  # The server has become a replica itself.
            if (answering := await connection.once(wait)) is None:
                return False
            if answering >= replicas:
                return True
            is_stuck = await self.note_replicas(answering)
        await connection.close()  # The replica may have been promoted.
        if is_stuck:
            raise FleetUnavailable(
                f"a replica of Redis at {connection.address} does not answer, and too few sentinels are in "
                "touch with the primary to rule out that it was replaced. Check the network and the sentinels"
            )
        return False

    async def note_replicas(self, answering: int | None = None) -> bool:
        """One try. Returns whether the fleet can't go on, since the sentinels don't vouch for this server."""
        address = self.connection.address
        request = _Replicas(answering, address.url.sentinel, await address.vouched_for())
        return (await self.once("server/note_replicas", request, _ReplicasReply)).is_stuck

    async def command(self, command: str, key: str, *arguments: Argument) -> Any:
        """Like `run`, for a plain command on one key of the namespace. It must be safe to repeat."""
        send = partial(self.connection.once, lambda ask: ask(command, self.key(key), *arguments))
        return await self.connection.patiently(send)

    async def commands(self, command: str, key: str, each: Sequence[Sequence[str | bytes]]) -> None:
        """The same command with each of several lists of arguments, in one round trip."""
        connection = self.connection
        commands = [(command, self.key(key), *arguments) for arguments in each]
        size = sum(sum(map(len, arguments)) for arguments in each)
        send = partial(self._admission.send, size, FAR_PAST_FULL, lambda _: connection.ask_together(commands))
        await connection.patiently(send)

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
        run: RunScript = partial(ask_script, ask, self.connection.prefix)
        facts = await read_server_facts(ask, self.settings)
        facts.heard_at = self.heard_at
        try:
            met = await run("server/meet", facts, Met)
        except exceptions.ResponseError as error:
            if _stored_format(error) is None:  # The next script meets that refusal too, and deals with it.
                raise
            return
        self._clock_offset = met.now - 1000 * time.monotonic()
        if met.lost_after is not None and self.after_loss:
            await self.after_loss(run, met.lost_after, met.now)
        self.heard_at = met.now if facts.run_id else None


def _stored_format(error: Exception) -> str | None:
    """The format for which a script refused to run, if that is the error."""
    word, *rest = str(error).split()
    return rest[0] if word == "FORMAT" else None
