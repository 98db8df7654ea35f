"""Ends a waiting request when its client leaves, its token is revoked, or the gateway stops.

One sweep looks after them all, so a request that is answered quickly pays for no task of its own.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis import RedisError
from starlette.types import Receive

from toolfleet.gateway.access import unknown_token
from toolfleet_broker.client.tokens import Tokens
from toolfleet_registry.errors import ToolfleetError

_SWEEP_SECONDS = 0.25


class LongWait:
    """Surrounds a long poll or a stream.

    It cuts its block short with a 401 `Refusal` on revocation, and otherwise with `TimeoutError`.
    """

    __slots__ = ("_listener", "_open", "_receive", "_revoked", "_timeout", "drains", "secret", "watched")

    def __init__(self, open: set["LongWait"], secret: str, receive: Receive | None, drains: bool) -> None:
        self.drains = drains
        self.secret = secret
        self.watched = False
        self._open = open
        self._receive = receive
        self._revoked = False
        self._listener: asyncio.Task[None] | None = None
        self._timeout = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._open.add(self)

    async def __aexit__(self, *raised: Any) -> None:
        self._open.discard(self)
        if self._listener:
            self._listener.cancel()
        try:
            await self._timeout.__aexit__(*raised)
        finally:
            if self._revoked:
                raise unknown_token() from None

    def watch_client(self) -> None:
        self.watched = True
        if self._receive:
            self._listener = asyncio.create_task(self._listen(self._receive))

    def end(self, revoked: bool = False) -> None:
        if self in self._open:
            self._open.remove(self)
            self._revoked = revoked
            self._timeout.reschedule(0)

    async def _listen(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self.end()


class LongWaits:
    """The long polls and streams that are open on this replica."""

    def __init__(self, tokens: Tokens) -> None:
        self.closing = False
        self._tokens = tokens
        self._open: set[LongWait] = set()

    def __len__(self) -> int:
        return len(self._open)

    def enter(self, secret: str, receive: Receive | None, drains: bool = False) -> LongWait:
        """Pass no `receive` if the block reads from the client. One that `drains` outlasts `closing`."""
        return LongWait(self._open, secret, receive, drains)

    @asynccontextmanager
    async def sweeping(self) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(self._sweep())
        try:
            yield
        finally:
            sweeper.cancel()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            waits = list(self._open)
            for wait in waits:
                if not wait.watched:
                    wait.watch_client()
                elif self.closing and not wait.drains:
                    wait.end()
            with suppress(ToolfleetError, RedisError):  # While Redis is away, no data flows either.
                valid = await self._tokens.verify({wait.secret for wait in waits})
                for wait in waits:
                    if wait.secret not in valid:
                        wait.end(revoked=True)
