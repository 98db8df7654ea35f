"""Describes a failed request, and decides whether it may be repeated."""

import sys
import time
from email.utils import mktime_tz, parsedate_tz

import httpx

from toolfleet_registry.errors import ToolError
from toolfleet_registry.masking import mask_text
from toolfleet_registry.openapi.replies import Reply, parsed

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE"})
LONGEST_RETRY_AFTER = 600.0
_LONGEST_EXCERPT = 16 * 1024


def status_failure(reply: Reply, secrets: tuple[str, ...], *, repeatable: bool, accepted: bool) -> ToolError:
    """For a reply that is not 2xx. `accepted` says that an earlier request of this attempt took effect."""
    response = reply.response
    status = response.status_code
    retry = (repeatable or not accepted) if status in (429, 503) else (repeatable and status >= 500)
    message = f"HTTP {status} {response.reason_phrase}".rstrip()
    if response.has_redirect_location:
        message += f" (the redirect to {response.headers['location']} was not followed)"
    wait = _retry_after(response.headers.get("retry-after", "")) if retry else None
    if wait is not None and wait > LONGEST_RETRY_AFTER:
        message += f" (the server asks for a wait of {wait:.0f} s)"
        retry, wait = False, None
    message, text = mask_text(message, secrets), reply.text(secrets, _LONGEST_EXCERPT)
    value = {"status": status, "body": parsed(text, response.headers.get("content-type", ""))}
    failure = ToolError(f"{message}: {text}" if text else message, retry, wait, value=value)
    was_refused = 400 <= status < 500 or status in (307, 308, 503)
    return failure if was_refused and not accepted else failure.with_unknown_effect()


def transport_failure(
    error: Exception, secrets: tuple[str, ...], *, repeatable: bool, accepted: bool
) -> ToolError:
    """For a request that got no whole reply."""
    unsent = isinstance(
        error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout | httpx.ProxyError
    )
    transient = isinstance(error, httpx.TransportError | OSError)
    if aiohttp := sys.modules.get("aiohttp"):
        transient = transient or isinstance(error, aiohttp.ClientError)
        # That transport also reports a connection that dropped after the request as a ConnectError.
        if isinstance(error, httpx.ConnectError) and isinstance(error.__cause__, aiohttp.ClientError):
            unsent = isinstance(error.__cause__, aiohttp.ClientConnectorError)
    unsent = unsent and not accepted
    message = f"{type(error).__name__}: {error}".rstrip(": .")
    if not (unsent or repeatable):
        message += ". The request may have reached the server, and its effect is unknown."
    failure = ToolError(mask_text(message, secrets), retry=unsent or (repeatable and transient))
    return failure if unsent else failure.with_unknown_effect()


def _retry_after(header: str) -> float | None:
    try:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time() if date else float(header))
    except (ValueError, OverflowError):
        return None
