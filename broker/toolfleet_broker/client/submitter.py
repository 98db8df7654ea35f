"""Sends batches to the ledger. Those that are ready together share one round trip."""

import asyncio
from collections import deque

from toolfleet_broker.client.submission import Submission
from toolfleet_broker.errors import FleetFull, FleetUnavailable, KeyConflict
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.redis.connection import Argument, Link
from toolfleet_registry.providers.schemas import stand_ins

# What one command may carry, so that none holds Redis for long.
_MOST_TEXTS = 3000
_MOST_BYTES = 1 << 20
_STAGING_MS = 60_000

_Answer = tuple[bytes, int]


def _size(texts: list[Argument]) -> int:
    return sum([len(text) for text in texts if type(text) is bytes])


class Submitter:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._known: set[str] = set()
        self._stand_ins: dict[str, str] = {}
        self._ready: deque[tuple[list[Argument], int, asyncio.Future[_Answer]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    async def submit(self, batch: Submission) -> tuple[str, int | None]:
        """Returns the batch's id, and the time it was stored unless it was there already."""
        while True:
            answer, now = await self._offer(batch)
            if answer == b"new":
                return batch.id, now
            word, _, detail = answer.decode().partition(" ")
            if word == "same":
                return detail, None
            if word == "conflict":
                raise KeyConflict(
                    f"the key already names batch {detail}, which has other calls or another identity"
                )
            if word == "full":
                most = self._link.settings.max_waiting_calls
                raise FleetFull(
                    f"queue {detail!r} would pass its limit of {most} waiting calls; try again later"
                )
            if word == "unknown":
                batch.refuse_unknown(await self._learn_names(), self._stand_ins)

    async def stand_ins(self, batch: Submission) -> dict[str, str]:
        """Maps the names that providers were given back to the tools' own, for this batch's calls."""
        if any(call.name not in self._known and call.name not in self._stand_ins for call in batch.calls):
            await self._learn_names()
        return self._stand_ins

    async def _learn_names(self) -> set[str]:
        self._known = {
            name.decode() for name in await self._link.command("HKEYS", f"{self._link.prefix}catalog")
        }
        self._stand_ins = {
            alias: name for alias, name in stand_ins(self._known).items() if alias not in self._known
        }
        return self._known

    async def _offer(self, batch: Submission) -> _Answer:
        fields = batch.lay_out(self._stand_ins)
        size = _size(fields)
        batch.plan.pop("staged", None)
        if len(fields) <= _MOST_TEXTS and size <= _MOST_BYTES:
            return await self._send(batch, fields, size)
        stage = f"{self._link.prefix}staging:{batch.id}"
        batch.plan["staged"] = len(fields) // 2
        await self._stage(stage, fields)
        answer = await self._send(batch, [], 0)
        if answer[0] != b"new":
            await self._link.command("UNLINK", stage)
        return answer

    async def _stage(self, stage: str, fields: list[Argument]) -> None:
        """Write a large batch in pieces, under a key that expires unless the script adopts it."""
        link, start, size = self._link, 0, 0
        try:
            for end in range(2, len(fields) + 1, 2):
                size += _size(fields[end - 1 : end])
                if end == len(fields) or end - start >= _MOST_TEXTS or size >= _MOST_BYTES:
                    await link.run("stage", stage, _STAGING_MS, *fields[start:end])
                    start, size = end, 0
        except FleetFull:
            await link.command("UNLINK", stage)
            raise

    async def _send(self, batch: Submission, fields: list[Argument], size: int) -> _Answer:
        batch.plan["texts"] = len(fields)
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[_Answer] = loop.create_future()
        self._ready.append(([encode(batch.plan), *fields], size, answer))
        if self._sender is None or self._sender.done():
            self._sender = loop.create_task(self._send_ready())
        return await answer

    async def _send_ready(self) -> None:
        ready = self._ready
        while ready:
            texts: list[Argument] = [self._link.settings.max_waiting_calls]
            answers, total = [], 0
            while ready and len(texts) < _MOST_TEXTS and total < _MOST_BYTES:
                own, size, answer = ready.popleft()
                if not answer.done():
                    texts += own
                    total += size
                    answers.append(answer)
            try:
                now, *words = await self._link.run("submit", *texts)
            except Exception as error:
                while ready and isinstance(error, FleetUnavailable):  # These have waited as long.
                    answers.append(ready.popleft()[2])
                for answer in answers:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for answer, word in zip(answers, words, strict=True):
                    if not answer.done():
                        answer.set_result((word, now))
