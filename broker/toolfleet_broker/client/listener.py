"""The one connection over which Redis pushes to all of a client's waiters."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import exceptions

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.pushes import read_batch_news
from toolfleet_broker.ledger.results import Result
from toolfleet_registry.errors import ToolfleetError

APPROVALS = "approvals"
"""The subject of news about any approval. Every other subject is a batch's id."""

_POLL_SECONDS = 0.5
_POLL_PAGE = 2000


class Waiter:
    """Hears that its subject changed. News that comes while nobody is waiting is kept."""

    __slots__ = ("_future", "_news", "polls", "results", "streams")

    def __init__(self, streams: bool) -> None:
        self.streams = streams
        """Whether it waits for each change of a batch, and not only for its end."""
        self.results: list[Result] | None = None
        self.polls = 0
        self._news = False
        self._future: asyncio.Future[None] | None = None

    def tell(self) -> None:
        self._news = True
        if self._future and not self._future.done():
            self._future.set_result(None)

    async def news(self) -> None:
        if not self._news:
            self._future = asyncio.get_running_loop().create_future()
            await self._future
        self._news = False


class Listener:
    def __init__(self, ledger: Ledger) -> None:
        self.client = os.urandom(8).hex()
        self.waiters: dict[str, list[Waiter]] = {}
        self._ledger = ledger
        self._connection = ledger.address.connection()
        self._tasks: list[asyncio.Task[None]] = []
        self._tried, self._poll_now = asyncio.Event(), asyncio.Event()
        self._subscribed = False
        self._hears_approvals = False
        self._quiet_polls = 0

    async def open(self) -> None:
        """Start listening. If Redis is out of reach, the caller's next command says so."""
        if not self._tasks:
            self._tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._poll())]
        await self._tried.wait()

    async def open_for_approvals(self) -> None:
        if not self._hears_approvals:
            self._hears_approvals = True
            await self._connection.disconnect(nowait=True)  # It subscribes again, to both channels.
        await self.open()

    async def close(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def add(self, subject: str, streams: bool = False) -> Waiter:
        waiter = Waiter(streams)
        self.waiters.setdefault(subject, []).append(waiter)
        return waiter

    def remove(self, subject: str, waiter: Waiter) -> None:
        waiters = self.waiters[subject]
        waiters.remove(waiter)
        if not waiters:
            del self.waiters[subject]

    @contextmanager
    def waiting(self, subject: str, streams: bool = False) -> Iterator[Waiter]:
        waiter = self.add(subject, streams)
        try:
            yield waiter
        finally:
            self.remove(subject, waiter)

    def _tell(self, subject: str, results: list[Result] | None = None) -> None:
        for waiter in self.waiters.get(subject, ()):
            waiter.results = results or waiter.results
            waiter.tell()

    async def _listen(self) -> None:
        connection, pushes = self._connection, self._ledger.pushes
        while True:
            try:
                async with asyncio.timeout(self._ledger.settings.connect_timeout):
                    await self._ledger.address.discover()
                    channels = [pushes.of_client(self.client)]
                    if self._hears_approvals:
                        channels.append(pushes.of_approvals())
                    await connection.send_command("SUBSCRIBE", *channels)
                    await connection.read_response()
                self._subscribed = True
                self._tried.set()
                self._catch_up()
                while True:
                    self._hear(await connection.read_response())
            except (exceptions.RedisError, OSError):
                self._tried.set()
            finally:
                self._subscribed = False
                await connection.disconnect(nowait=True)
            await asyncio.sleep(0.1)

    def _catch_up(self) -> None:
        """Whatever was pushed while nobody listened is in the ledger. A poll finds the batches that ended."""
        for waiters in self.waiters.values():
            waiters[0].polls += 1
            for waiter in waiters:
                if waiter.streams:
                    waiter.tell()
        self._poll_now.set()

    def _hear(self, message: list[bytes]) -> None:
        self._quiet_polls = 0
        if message[0] != b"message":
            return
        _, channel, text = message
        if channel.decode() == self._ledger.pushes.of_approvals():
            self._tell(APPROVALS)
        else:
            for news in read_batch_news(text):
                self._tell(news.batch, news.results)

    async def _poll(self) -> None:
        """Find what no push tells: a batch whose keys are gone, a deadline with no worker up, a dead line."""
        pause = _POLL_SECONDS
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._poll_now.wait()
            self._poll_now.clear()
            pause = _POLL_SECONDS
            self._tell(APPROVALS)
            overdue = []
            for subject, waiters in self.waiters.items():
                waiters[0].polls += 1
                if waiters[0].polls > 1 and subject != APPROVALS:
                    overdue.append(subject)
            with suppress(ToolfleetError, exceptions.RedisError, OSError):
                await self._check_connection()
                for start in range(0, len(overdue), _POLL_PAGE):
                    polled = await self._ledger.batches.poll(overdue[start : start + _POLL_PAGE])
                    pause = 0.01 if polled.next_timer == 0 else pause
                    for batch in polled.ended:
                        self._tell(batch)

    async def _check_connection(self) -> None:
        # A connection that was cut without a word looks just like a quiet one, until it is asked.
        self._quiet_polls += self._subscribed
        if self._quiet_polls == 10:
            await self._connection.send_command("PING")
        elif self._quiet_polls > 16:
            self._quiet_polls = 0
            await self._connection.disconnect(nowait=True)
