"""Keeps large requests from piling up in Redis, which holds each one whole before it can refuse it."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from toolfleet_broker.ledger.wire import Record, ask_script
from toolfleet_broker.redis.connection import Ask, Connection

T = TypeVar("T")

_LARGE_BYTES = 1 << 16
"""A smaller request takes about as much of Redis's memory as its connection does anyway."""
_COPIES = 3
"""Redis holds a request this many times over while it runs it."""
_SHARE_SECONDS = 1
_BYTES_A_SECOND = 600 << 20
"""A guess at how fast Redis takes the requests ahead, by which a client knows when to ask again."""
_LONGEST_PAUSE = 0.25


class Ceiling(Record):
    """The most that Redis may hold as a large request is sent, as a multiple of `maxmemory`."""

    times: float = math.inf
    with_request: bool = False
    """Whether the request itself must fit under it too."""


NO_CEILING = Ceiling()
FAR_PAST_FULL = Ceiling(1.25)
"""Even a request that Redis refuses takes room, since it keeps that client's buffer for some seconds."""


class _Admit(Record):
    ticket: str
    room: int
    ceiling: Ceiling


class _Admitted(Record):
    """See scripts/server/admit.lua."""

    share: float = math.inf
    has_ticket: bool = False
    ahead: int = 0


class Admission:
    """For one connection, which sends one request at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ticket = os.urandom(8).hex()
        self._share = self._share_ends = 0.0

    async def send(self, size: int, ceiling: Ceiling, send: Callable[[Ask], Awaitable[T]]) -> T:
        """One try at a request of this size, in its turn. Past the `ceiling` it raises `FleetFull`."""
        room = _COPIES * size
        if size <= _LARGE_BYTES or (room <= self._share and time.monotonic() < self._share_ends):
            return await self._connection.once(send)

        async def send_in_turn(ask: Ask) -> T:
            if not await self._wait_for_turn(ask, _Admit(self._ticket, room, ceiling)):
                return await send(ask)
            try:
                return await send(ask)
            finally:
                if self._connection.is_open:  # Otherwise the ticket lapses.
                    await ask("HDEL", f"{self._connection.prefix}admission", self._ticket)

        return await self._connection.once(send_in_turn)

    async def _wait_for_turn(self, ask: Ask, request: _Admit) -> bool:
        """Returns whether it has a ticket to give back."""
        while True:
            reply = await ask_script(ask, self._connection.prefix, "server/admit", request, _Admitted)
            self._share, self._share_ends = reply.share, time.monotonic() + _SHARE_SECONDS
            if not reply.ahead:
                return reply.has_ticket
            await asyncio.sleep(min(reply.ahead / _BYTES_A_SECOND, _LONGEST_PAUSE))
