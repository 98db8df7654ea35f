"""One connection to Redis, which runs commands and scripts in turn and reconnects by itself."""

import asyncio
import time
from typing import Any

import hiredis
from redis import exceptions

from toolfleet_broker.errors import FleetFull, FleetUnavailable, FormatTooNew
from toolfleet_broker.ledger.scripts import script
from toolfleet_broker.redis.address import Address
from toolfleet_broker.settings import Settings

Argument = bytes | str | int | float

_pack: Any = hiredis.pack_command
_REFUSED = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_DROPPED = (exceptions.ConnectionError, exceptions.TimeoutError, OSError)
_NOT_NOW = ("BUSY", "MASTERDOWN", "NOREPLICAS", "MISCONF")


class Link:
    """Belongs to the event loop that first uses it."""

    def __init__(self, settings: Settings, blocks_for: float = 0) -> None:
        self._timeout = settings.connect_timeout + blocks_for
        self.settings = settings
        self.prefix = f"{settings.namespace}:"
        self.address = Address(settings.url, settings.connect_timeout)
        self._connection = self.address.connection()
        self._turn = asyncio.Lock()

    async def run(self, name: str, *args: Argument) -> Any:
        """Run a script, trying again for `connect_timeout` while Redis is out of reach."""
        return await self._patiently(name, args)

    async def command(self, *args: Argument) -> Any:
        """Like `run`, for a plain command that is safe to repeat."""
        return await self._patiently(None, args)

    async def once(self, name: str | None, args: tuple[Argument, ...]) -> Any:
        """One try. `FleetUnavailable` leaves open whether Redis applied it."""
        try:
            async with asyncio.timeout(self._timeout), self._turn:
                if name is None:
                    return await self._ask(args)
                source, sha = script(name)
                try:
                    return await self._ask(("EVALSHA", sha, 0, self.prefix, *args))
                except exceptions.NoScriptError:
                    return await self._ask(("EVAL", source, 0, self.prefix, *args))
        except (exceptions.RedisError, OSError) as error:
            raise self.explain(error) from None

    async def close(self) -> None:
        async with self._turn:
            await self._connection.disconnect(nowait=True)

    def explain(self, error: Exception) -> Exception:
        """Redis's or the network's error as one that says what to do."""
        text = str(error)
        if isinstance(error, _REFUSED):
            return _Refused(f"Redis at {self.address} refused this user or password: {text}")
        if isinstance(error, exceptions.OutOfMemoryError):
            return FleetFull("Redis is out of memory, so nothing was stored. Raise maxmemory, or try later")
        if text.startswith("FORMAT "):
            _, stored, ours = text.split()[:3]
            return FormatTooNew(
                f"namespace {self.settings.namespace!r} is stored in format {stored}, and this toolfleet "
                f"reads up to format {ours}. Upgrade toolfleet"
            )
        if "unexpected symbol near '#'" in text:
            return _Refused(f"Redis at {self.address} is older than 7.0, which toolfleet needs")
        if isinstance(error, (*_DROPPED, exceptions.MasterDownError)) or text.startswith(_NOT_NOW):
            return FleetUnavailable(
                f"can't reach Redis at {self.address}: {text.rstrip('.') or 'no answer in time'}. "
                "Start it, or set TOOLFLEET_URL"
            )
        return error

    async def _patiently(self, name: str | None, args: tuple[Argument, ...]) -> Any:
        give_up, tries = time.monotonic() + self.settings.connect_timeout, 0
        while True:
            try:
                return await self.once(name, args)
            except FleetUnavailable as error:
                # A second try is always made: a blocked event loop looks like a timeout.
                if isinstance(error, _Refused) or (tries and time.monotonic() > give_up):
                    raise
            await asyncio.sleep(min(0.05 * tries, 0.25))
            tries += 1

    async def _ask(self, args: tuple[Argument, ...]) -> Any:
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
