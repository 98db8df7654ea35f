"""Which URLs webhooks may go to, and how they are signed (the Standard Webhooks format)."""

import base64
import binascii
import hmac
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit


def check_webhook(url: str, allowed: Iterable[str]) -> None:
    """Refuse a URL unless it has an allowed one's origin and lies at or under its path."""
    if not any(_is_under(url, base) for base in allowed):
        raise ValueError(
            "the webhook's URL is not under any that the operator allows in TOOLFLEET_WEBHOOK_ALLOW"
        )


def _is_under(url: str, base: str) -> bool:
    # Parsers disagree about these characters, and a server may resolve dot segments after our check.
    if not re.fullmatch(r"https?://[!-\[\]-~]+", url):
        return False
    try:
        given, allowed = urlsplit(url), urlsplit(base)
    except ValueError:
        return False
    if ".." in re.split(r"[/\\;]", unquote(unquote(given.path))):
        return False
    origin = (given.scheme, given.netloc.lower()) == (allowed.scheme, allowed.netloc.lower())
    return origin and f"{given.path}/".startswith(f"{allowed.path.rstrip('/')}/")


def signing_key(secret: str | None) -> bytes:
    """The key in a `whsec_…` secret."""
    try:
        key = base64.b64decode((secret or "").removeprefix("whsec_"), validate=True)
    except binascii.Error:
        key = b""
    if len(key) < 24:
        raise ValueError(
            "webhooks need TOOLFLEET_WEBHOOK_SECRET: 'whsec_' and 24 or more random bytes in base64. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return key


def signed_headers(key: bytes, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
