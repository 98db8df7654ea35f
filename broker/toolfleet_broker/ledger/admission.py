"""Keeps large requests from piling up in Redis, which holds each one whole before it can refuse it."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from toolfleet_broker.ledger.wire import Record, ask_script
from toolfleet_broker.redis.connection import Ask, Connection
from toolfleet_broker.settings import ms

T = TypeVar("T")

LARGE_BYTES = 1 << 16
"""A smaller request takes about as much of Redis's memory as its connection does anyway."""
_COPIES = 5
"""Redis holds a request four times over while a script stores it, and rounds each copy up by as much as a
quarter."""
_SHARE_SECONDS = 1
_BYTES_A_SECOND = 1 << 30
"""A guess at how fast the room of the requests ahead is freed, by which a client knows when to ask again."""
_LONGEST_PAUSE = 0.25


class Ceiling(Record):
    """When a large request is refused unsent. Both are Redis's memory as a multiple of `maxmemory`."""

    refused_past: float = math.inf
    must_fit_past: float = math.inf
    """Past this, it is refused if it would take Redis beyond 1.5 times."""


NO_CEILING = Ceiling()
FAR_PAST_FULL = Ceiling(refused_past=1.25, must_fit_past=1)
"""Even a request that Redis refuses takes room, since it keeps that client's buffer for some seconds."""
MUST_FIT = Ceiling(must_fit_past=0)


class _Admit(Record):
    ticket: str
    room: int
    timeout: int
    ceiling: Ceiling


class _Admitted(Record):
    """See scripts/server/admit.lua."""

    share: float = math.inf
    has_ticket: bool = False
    ahead: int = 0


class Admission:
    """For one connection. Its small requests go on while a large one waits."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ticket, self._ticket_free = os.urandom(8).hex(), asyncio.Lock()
        self._share = self._share_ends = 0.0

    async def send(self, size: int, ceiling: Ceiling, send: Callable[[Ask], Awaitable[T]]) -> T:
        """One try at a request of this size, in its turn. Past the `ceiling` it raises `FleetFull`."""
        connection, room = self._connection, _COPIES * size
        if size <= LARGE_BYTES or (room <= self._share and time.monotonic() < self._share_ends):
            return await connection.once(send)

        async def send_and_leave(ask: Ask) -> T:
            try:
                return await send(ask)
            finally:
                if connection.is_open:  # Otherwise the ticket lapses.
                    await ask("HDEL", f"{connection.prefix}admission", self._ticket)

        async with self._ticket_free:
            request = _Admit(self._ticket, room, ms(connection.settings.connect_timeout), ceiling)
            return await connection.once(send_and_leave if await self._wait_for_turn(request) else send)

    async def _wait_for_turn(self, request: _Admit) -> bool:
        """Returns whether it has a ticket to give back."""
        connection = self._connection
        while True:
            reply = await connection.once(
                lambda ask: ask_script(ask, connection.prefix, "server/admit", request, _Admitted)
            )
            self._share, self._share_ends = reply.share, time.monotonic() + _SHARE_SECONDS
            if not reply.ahead:
                return reply.has_ticket
            await asyncio.sleep(min(reply.ahead / _BYTES_A_SECOND, _LONGEST_PAUSE))
