"""Completes a Celery task whose call has ended, and with the last of a stock chord sends its body."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from celery import signature
from redis import exceptions

from toolfleet_broker.coalescing import Coalescer
from toolfleet_registry.execution.threads import run_in_thread

_PASSING = (
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
)
_CLAIM_SECONDS = 20


@dataclass
class _Task:
    backend: Any
    request: Any
    value: Any
    done: bool = False
    error: Exception | None = None


class Completer:
    """Tasks that are ready together share one thread: many in Celery's backend only fight over the GIL."""

    def __init__(self) -> None:
        self._together: Coalescer[_Task, None] = Coalescer(partial(run_in_thread, _complete_all))

    async def complete(self, backend: Any, request: Any, value: Any) -> None:
        task = _Task(backend, request, value)
        while True:
            await self._together.ask(task)
            if task.error:
                raise task.error
            if task.done:
                return
            await asyncio.sleep(0.2)


def _complete_all(tasks: list[_Task]) -> list[None]:
    chords: dict[tuple[Any, str], list[_Task]] = {}
    for task in tasks:
        chords.setdefault((task.backend, task.request.group or task.request.id), []).append(task)
    for (backend, group), parts in chords.items():
        claim_key = backend.get_key_for_group(group, ".c")
        try:
            backend.store_successes((it.request, it.value) for it in parts if not it.request.ignore_result)
            for part in parts:
                if part.request.chord:
                    part.request.chord = _insistent(backend, part.request.chord, claim_key)
                backend.mark_as_done(part.request.id, part.value, part.request, store_result=False)
            done, error = not (part.request.chord and _is_body_due(backend, group)), None
        except Exception as failure:
            done, error = False, failure
        for part in parts:
            part.done, part.error = done, error
    return [None] * len(tasks)


def _is_body_due(backend: Any, group: str) -> bool:
    """Whether the header is complete and the body not yet sent. Whoever has claimed that job may die."""
    claim, size, added, counted = (backend.get_key_for_group(group, end) for end in (".c", ".s", ".t", ".d"))
    (claim, size, added), counted = (
        backend.client.pipeline().mget(claim, size, added).scard(counted).execute()
    )
    return bool(size and claim != b"done" and (claim or counted == int(size) + int(added or 0)))


def _insistent(backend: Any, chord: Any, claim_key: bytes) -> Any:
    """The body, made to wait out a full or absent Redis. Celery gives up in a second and drops the chord."""
    body = signature(chord, app=backend.app)

    def delay(results: Any) -> Any:
        while True:
            try:
                return body.apply_async((results,))
            except Exception as error:
                if not _is_passing(error):
                    raise
            with suppress(exceptions.RedisError):
                backend.client.expire(claim_key, _CLAIM_SECONDS)
            time.sleep(0.25)

    body.delay = delay
    return body


def _is_passing(error: BaseException | None) -> bool:
    """kombu wraps Redis's error in its own."""
    return error is not None and (isinstance(error, _PASSING) or _is_passing(error.__cause__))
