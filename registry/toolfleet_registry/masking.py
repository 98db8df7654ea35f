"""Keeps secrets out of what is stored or logged."""

import json
import re
from collections.abc import Container, Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"

_SECRET_NAME = re.compile(
    r"secret|passw|credential|signature|authorization|(key|token|auth|cookie|session|jwt)(?![a-z])"
    r"|sessionid|(pass|[_-]pwd|[_-]pat|^sig)$",
    re.IGNORECASE,
)
SHORTEST_SECRET = 6
"""Masking the value of `USE_AUTH=1` or `USE_AUTH=false` would corrupt results."""


def secrets_in(settings: Iterable[tuple[str, str]], also_named: Container[str] = ()) -> set[str]:
    """In headers, variables or a query: values whose names say they are secret, and URLs' passwords."""
    found = set()
    for name, value in settings:
        if _SECRET_NAME.search(name) or name.lower() in also_named:
            # A reply may echo a token without its "Bearer", or one cookie of several.
            found |= {value, *(re.split(r"[ =]", part.strip(), maxsplit=1)[-1] for part in value.split(";"))}
        if password := re.search(r"://[^/:@]*:([^/]+)@", value):
            found |= {password[1], unquote(password[1])}
    return {secret for secret in found if len(secret) >= SHORTEST_SECRET}


def spellings(secrets: Iterable[str]) -> tuple[str, ...]:
    """Each secret as a URL, a repr or a JSON text would echo it, longest first."""
    found = {
        spelling
        for secret in secrets
        for spelling in (
            secret,
            secret.strip(),
            quote(secret),
            quote(secret, safe=""),
            quote_plus(secret),
            repr(secret)[1:-1],
            json.dumps(secret)[1:-1],
            json.dumps(secret)[1:-1].replace("/", "\\/"),
        )
    }
    return tuple(sorted(found - {""}, key=len, reverse=True))


def mask_text(text: str, secrets: tuple[str, ...]) -> str:
    """`text` without the given spellings."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def mask_value(value: Any, secrets: tuple[str, ...]) -> Any:
    """A JSON value without the given spellings, in its keys too."""
    if isinstance(value, str):
        return mask_text(value, secrets)
    if isinstance(value, dict):
        return {mask_text(key, secrets): mask_value(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_value(item, secrets) for item in value]
    return MASK if isinstance(value, int) and str(value) in secrets else value
