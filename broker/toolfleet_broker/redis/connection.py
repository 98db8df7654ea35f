"""One connection to Redis, which runs commands in turn and reconnects by itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import hiredis
from redis import exceptions

from toolfleet_broker.errors import FleetUnavailable
from toolfleet_broker.redis.address import Address
from toolfleet_broker.redis.failures import Refused
from toolfleet_broker.settings import Settings

Argument = bytes | str | int | float
Ask = Callable[..., Awaitable[Any]]
"""Sends one command, given as its arguments, and returns the reply."""
T = TypeVar("T")

_pack: Any = hiredis.pack_command


class Connection:
    """Belongs to the event loop that first uses it.

    `on_open` runs each time that it has connected, before any other command, and sends through `ask`.
    """

    def __init__(
        self, settings: Settings, on_open: Callable[[Ask], Awaitable[None]], blocks_for: float = 0
    ) -> None:
        self.settings = settings
        self.address = Address.of(settings)
        self.times_opened = 0
        self._on_open = on_open
        self._timeout = settings.connect_timeout + blocks_for
        self._connection = self.address.connection()
        self._turn = asyncio.Lock()
        self._outage: Exception = TimeoutError()
        """The latest timeout, or failure to open. Those who were queued then fail with it, all at once."""

    @property
    def prefix(self) -> str:
        """Starts every key and channel."""
        return self.address.prefix

    @property
    def is_open(self) -> bool:
        return bool(self._connection.is_connected)

    @property
    def was_hung_up_on(self) -> bool:
        """Whether the open connection's server is known to have closed it, so that no command can arrive."""
        connection: Any = self._connection
        return bool(connection.was_hung_up_on())

    async def once(self, send: Callable[[Ask], Awaitable[T]]) -> T:
        """One try at the commands that `send` gives. `FleetUnavailable` leaves open whether they applied."""
        outage_before = self._outage
        # The time limit starts with the turn. Else a long queue would time out each command as it begins.
        async with self._turn:
            if self._outage is not outage_before:
                raise self.address.explain(self._outage)
            is_open = self.is_open
            try:
                async with asyncio.timeout(self._timeout):
                    if not is_open:
                        await self._open()
                        is_open = True
                    return await send(self._ask)
            except (exceptions.RedisError, OSError) as error:
                failure = self.address.explain(error)
                if isinstance(failure, FleetUnavailable) and (not is_open or isinstance(error, TimeoutError)):
                    self._outage = error
                raise failure from None

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make an attempt, and again for `connect_timeout` while Redis is out of reach."""
        give_up, tries = time.monotonic() + self.settings.connect_timeout, 0
        while True:
            try:
                return await attempt()
            except FleetUnavailable as error:
                # A second try is always made: a blocked event loop looks like a timeout.
                if isinstance(error, Refused) or (tries and time.monotonic() > give_up):
                    raise
            await asyncio.sleep(min(0.05 * tries, 0.25))
            tries += 1

    async def close(self) -> None:
        """The next command connects again, to whichever server is the primary then."""
        async with self._turn:
            await self._connection.disconnect(nowait=True)

    async def _open(self) -> None:
        try:
            await self._connection.connect()  # type: ignore[no-untyped-call]
            self.times_opened += 1
            await self._on_open(self._ask)
        except BaseException:
            await self._connection.disconnect(nowait=True)
            raise

    async def ask_together(self, commands: Sequence[tuple[Argument, ...]]) -> None:
        """Inside `once`: send commands whose replies matter only if they are errors."""
        connection, refusals = self._connection, []
        try:
            await connection.send_packed_command(list(map(_pack, commands)), check_health=False)
            for _ in commands:
                try:
                    await connection.read_response()
                except exceptions.ResponseError as refusal:
                    refusals.append(refusal)
        except BaseException:
            await connection.disconnect(nowait=True)  # Other replies may still come.
            raise
        if refusals:
            raise refusals[0]

    async def _ask(self, *args: Argument) -> Any:
        connection = self._connection
        try:
            await connection.send_packed_command(_pack(args), check_health=False)
            return await connection.read_response()
        except asyncio.CancelledError:
            await connection.disconnect(nowait=True)  # Its reply may still come.
            raise
