"""Lets requests that are ready together share one round trip."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from toolfleet_broker.errors import FleetUnavailable

Question = TypeVar("Question")
Answer = TypeVar("Answer")


class Coalescer(Generic[Question, Answer]):
    """`send` takes questions and returns an answer to each. One runs at a time, and none waits to fill up."""

    def __init__(self, send: Callable[[list[Question]], Awaitable[Sequence[Answer]]]) -> None:
        self._send = send
        self._waiting: deque[tuple[Question, float, asyncio.Future[Answer]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    def ask(self, question: Question, share: float = 0) -> "asyncio.Future[Answer]":
        """`share` is the part of one round trip's room that the question takes, from 0 to 1."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Answer] = loop.create_future()
        self._waiting.append((question, share, answer))
        if self._sender is None or self._sender.done():
            self._sender = loop.create_task(self._send_all())
        return answer

    async def _send_all(self) -> None:
        while self._waiting:
            questions, futures = self._take()
            try:
                answers = await self._send(questions) if questions else ()
            except Exception as error:
                # Those that came meanwhile have waited for Redis just as long.
                while self._waiting and isinstance(error, FleetUnavailable):
                    futures += self._take()[1]
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
            else:
                for future, answer in zip(futures, answers, strict=True):
                    if not future.done():
                        future.set_result(answer)

    def _take(self) -> tuple[list[Question], list["asyncio.Future[Answer]"]]:
        questions: list[Question] = []
        futures, room = [], 1.0
        while self._waiting:
            question, share, future = self._waiting[0]
            if share > room and questions:
                break
            self._waiting.popleft()
            if not future.done():
                questions.append(question)
                futures.append(future)
                room -= share
        return questions, futures
