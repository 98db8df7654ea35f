"""One connection to Redis, which runs commands in turn and reconnects by itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import hiredis
from redis import exceptions

from toolfleet_broker.errors import FleetFull, FleetUnavailable
from toolfleet_broker.redis.address import Address
from toolfleet_broker.settings import Settings

Argument = bytes | str | int | float
Ask = Callable[..., Awaitable[Any]]
"""Sends one command, given as its arguments, and returns the reply."""
T = TypeVar("T")

_pack: Any = hiredis.pack_command
_REFUSED = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_DROPPED = (exceptions.ConnectionError, exceptions.TimeoutError, OSError)
_NOT_NOW = ("BUSY", "MASTERDOWN", "NOREPLICAS", "MISCONF")


class Connection:
    """Belongs to the event loop that first uses it.

    `on_open` runs each time that it has connected, before any other command, and sends through `ask`.
    """

    def __init__(
        self, settings: Settings, on_open: Callable[[Ask], Awaitable[None]], blocks_for: float = 0
    ) -> None:
        self.settings = settings
        self.address = Address.of(settings)
        self.prefix = f"{settings.namespace}:"
        """Starts every key and channel. It is known for certain once the connection is open."""
        self.times_opened = 0
        self._on_open = on_open
        self._timeout = settings.connect_timeout + blocks_for
        self._connection = self.address.connection()
        self._turn = asyncio.Lock()

    async def once(self, send: Callable[[Ask], Awaitable[T]]) -> T:
        """One try at the commands that `send` gives. `FleetUnavailable` leaves open whether they applied."""
        try:
            async with asyncio.timeout(self._timeout), self._turn:
                if not self._connection.is_connected:
                    await self._open()
                return await send(self._ask)
        except (exceptions.RedisError, OSError) as error:
            raise self.explain(error) from None

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make an attempt, and again for `connect_timeout` while Redis is out of reach."""
        give_up, tries = time.monotonic() + self.settings.connect_timeout, 0
        while True:
            try:
                return await attempt()
            except FleetUnavailable as error:
                # A second try is always made: a blocked event loop looks like a timeout.
                if isinstance(error, _Refused) or (tries and time.monotonic() > give_up):
                    raise
            await asyncio.sleep(min(0.05 * tries, 0.25))
            tries += 1

    async def close(self) -> None:
        """The next command connects again, to whichever server is the primary then."""
        async with self._turn:
            await self._connection.disconnect(nowait=True)

    def explain(self, error: Exception) -> Exception:
        """Redis's or the network's error as one that says what to do."""
        text = str(error)
        if isinstance(error, _REFUSED):
            return _Refused(f"Redis at {self.address} refused this user or password: {text}")
        if isinstance(error, exceptions.OutOfMemoryError):
            return FleetFull("Redis is out of memory, so nothing was stored. Raise maxmemory, or try later")
        if "unexpected symbol near '#'" in text:
            return _Refused(f"Redis at {self.address} is older than 7.0, which toolfleet needs")
        if isinstance(error, (*_DROPPED, exceptions.MasterDownError)) or text.startswith(_NOT_NOW):
            return FleetUnavailable(
                f"can't reach Redis at {self.address}: {text.rstrip('.') or 'no answer in time'}. "
                "Start it, or set TOOLFLEET_URL"
            )
        return error

    async def _open(self) -> None:
        try:
            await self._connection.connect()  # type: ignore[no-untyped-call]
            self.times_opened += 1
            await self._on_open(self._ask)
        except BaseException:
            await self._connection.disconnect(nowait=True)
            raise

    async def _ask(self, *args: Argument) -> Any:
        connection = self._connection
        try:
            await connection.send_packed_command(_pack(args), check_health=False)
            return await connection.read_response()
        except (exceptions.ReadOnlyError, asyncio.CancelledError) as error:
            # A demoted master, or a handshake cut short: neither connection can be used again.
            await connection.disconnect(nowait=True)
            if isinstance(error, asyncio.CancelledError):
                raise
            raise exceptions.ConnectionError("it is a read-only replica") from None


class _Refused(FleetUnavailable):
    """Trying again would not help."""
