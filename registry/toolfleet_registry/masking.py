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

_URL_LOGIN = re.compile(r"://([^\s/:@?#]{0,256}:)?[^\s/?#]{1,2048}@")
_QUERY_FIELD = re.compile(r"""(?<=[?&#;])([\w.%\[\]$-]{1,100})=([^\s&#'"<>]+)""")
_SECRET_FIELDS = frozenset({"appid", "app_id", "code", "pwd", "pw", "sid", "ticket"})
_RANDOM = re.compile(r"(?=\D*\d)(?=[^a-zA-Z]*[a-zA-Z])[\w.~-]{24,}(?:=|%3D)*")
"""Long, with letters and digits: a key, whatever the field's name."""
_TOKEN_IN_PATH = re.compile(r"(/bot\d{1,20}:|/services/T\w{1,20}/B\w{1,20}/|/webhooks/\d{1,30}/)[\w-]{16,}")
"""Where Telegram, Slack and Discord put their tokens."""
_AUTHORIZATION = re.compile(
    r"\b(Bearer |(?i:authorization)\W{1,6}(?:Basic|Token) )(?=[a-z_-]*[A-Z0-9])[\w.~+/=-]{12,}"
)
"""HTTP clients quote a header that they refuse, such as one with a line break after its key."""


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


def mask_bytes(data: bytes, secrets: tuple[str, ...]) -> bytes:
    """`data` without the given spellings."""
    for secret in secrets:
        data = data.replace(secret.encode(errors="replace"), MASK.encode())
    return data


def mask_urls(text: str) -> str:
    """`text` without what looks secret in its URLs. This covers keys that only the tool's code knows."""
    text = _URL_LOGIN.sub(lambda login: f"://{login[1] or ''}{MASK}@", text)
    text = _TOKEN_IN_PATH.sub(rf"\1{MASK}", text)
    return _QUERY_FIELD.sub(_masked_field, text)


def mask_authorization(text: str) -> str:
    """`text` without the token of any `Authorization` header that it quotes."""
    return _AUTHORIZATION.sub(rf"\1{MASK}", text)


def _masked_field(field: re.Match[str]) -> str:
    name, value = unquote(field[1]), field[2]
    is_secret = _SECRET_NAME.search(name) or name.lower() in _SECRET_FIELDS or _RANDOM.fullmatch(value)
    if is_secret or _SECRET_NAME.search(unquote(value).partition("?")[2]):  # A URL within the URL.
        return f"{field[1]}={MASK}"
    return field[0]
