"""Completes a Celery task whose call has ended, and with the last of a stock chord sends its body."""

import time
from contextlib import suppress
from typing import Any

from celery import signature
from redis import exceptions

_PASSING = (
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
)
_CLAIM_SECONDS = 20


def complete(backend: Any, request: Any, value: Any) -> bool:
    """Returns False while another worker claims the right to send the chord's body: it may die first."""
    if not request.chord:
        backend.mark_as_done(request.id, value, request=request)
        return True
    claim_key = backend.get_key_for_group(request.group, ".c")
    request.chord = _insistent(backend, request.chord, claim_key)
    backend.mark_as_done(request.id, value, request=request)
    return backend.client.get(claim_key) in (None, b"done")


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
