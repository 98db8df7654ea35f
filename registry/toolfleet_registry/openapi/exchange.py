"""Sends one request, following redirects within its origin."""

import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import httpx

from toolfleet_registry.context import current_call
from toolfleet_registry.masking import mask_text
from toolfleet_registry.openapi.failures import status_failure, transport_failure
from toolfleet_registry.openapi.replies import read_reply

_MOST_REDIRECTS = 5

_secrets: ContextVar[tuple[str, ...]] = ContextVar("toolfleet_request_secrets", default=())
"""Of the request in flight, which `execute` sends outside any call."""


Send = Callable[[httpx.Request], Awaitable[httpx.Response]]


async def exchange(
    send: Send, request: httpx.Request, secrets: tuple[str, ...], limit: int, *, repeatable: bool
) -> Any:
    """The result of a 2xx reply. Anything else raises `ToolError`."""
    accepted = False
    outer = _secrets.set(secrets)
    try:
        for left in range(_MOST_REDIRECTS, -1, -1):
            response = await send(request)
            if not (left and (following := _redirected(request, response))):
                break
            await response.aclose()
            accepted = accepted or response.status_code not in (307, 308)
            request = following
        reply = await read_reply(response, limit)
    except Exception as error:  # The aiohttp transport lets some of its own errors through.
        raise transport_failure(error, secrets, repeatable=repeatable, accepted=accepted) from None
    finally:
        _secrets.reset(outer)
    if not response.is_success:
        raise status_failure(reply, secrets, repeatable=repeatable, accepted=accepted)
    return reply.result(secrets)


def _redirected(request: httpx.Request, response: httpx.Response) -> httpx.Request | None:
    """The request that a redirect asks for, if it stays within the origin."""
    if not response.has_redirect_location:
        return None
    here, method, status = request.url, request.method, response.status_code
    try:
        there = here.join(response.headers["location"])
    except (httpx.InvalidURL, ValueError):
        return None
    if (there.scheme, there.userinfo, there.netloc) != (here.scheme, here.userinfo, here.netloc):
        return None
    if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
        headers = {name: value for name, value in request.headers.items() if not name.startswith("content-")}
        return httpx.Request("GET", there, headers=headers)
    return httpx.Request(method, there, headers=request.headers, content=request.content)


def _mask_log(record: logging.LogRecord) -> bool:
    """An `httpx.AsyncClient` logs each URL, and a query can hold a key."""
    ctx = current_call.get()
    if secrets := _secrets.get() + (ctx.secrets if ctx else ()):
        record.msg, record.args = mask_text(record.getMessage(), secrets), None
    return True


logging.getLogger("httpx").addFilter(_mask_log)
