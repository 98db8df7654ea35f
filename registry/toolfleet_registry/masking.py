"""Keeps secrets out of what is stored or logged."""

import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"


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
