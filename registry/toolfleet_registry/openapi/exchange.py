"""Sends one request, following redirects within its origin."""

import logging
from typing import Any

import httpx

from toolfleet_registry.context import current_call
from toolfleet_registry.masking import mask_text
from toolfleet_registry.openapi.failures import status_failure, transport_failure
from toolfleet_registry.openapi.replies import read_reply

_MOST_REDIRECTS = 5


async def exchange(
    client: httpx.AsyncClient,
    request: httpx.Request,
    secrets: tuple[str, ...],
    *,
    repeatable: bool,
    has_credential: bool,
) -> Any:
    """The result of a 2xx reply. Anything else raises `ToolError`."""
    # The call's credential wins over the client's own `auth`.
    auth = None if has_credential else httpx.USE_CLIENT_DEFAULT
    accepted = False
    try:
        for left in range(_MOST_REDIRECTS, -1, -1):
            response = await client.send(request, stream=True, auth=auth, follow_redirects=False)
            following = response.next_request
            if not (left and following and _origin(following.url) == _origin(request.url)):
                break
            await response.aclose()
            accepted = accepted or response.status_code not in (307, 308)
            request = await _redirected(request, following)
        reply = await read_reply(response)
    except Exception as error:  # The aiohttp transport lets some of its own errors through.
        raise transport_failure(error, secrets, repeatable=repeatable, accepted=accepted) from None
    if not response.is_success:
        raise status_failure(reply, secrets, repeatable=repeatable, accepted=accepted)
    return reply.result(secrets)


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def _redirected(request: httpx.Request, following: httpx.Request) -> httpx.Request:
    # httpx swaps the request's cookies for those in the client's jar.
    following.headers.pop("cookie", None)
    if "cookie" in request.headers:
        following.headers["cookie"] = request.headers["cookie"]
    await following.aread()
    return following


def _mask_log(record: logging.LogRecord) -> bool:
    """httpx logs each URL, and a query can hold a key."""
    if (ctx := current_call.get()) and ctx.secrets:
        record.msg, record.args = mask_text(record.getMessage(), ctx.secrets), None
    return True


logging.getLogger("httpx").addFilter(_mask_log)
