"""The gateway's bearer tokens: named, scoped, revocable, and stored only as a hash.

A secret holds its token's name, so one hash keyed by name serves look-ups, listing and revocation, each in
a single command.
"""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Collection, Iterable
from typing import Literal, get_args

import msgspec

from toolfleet_broker.client.connections import client_for
from toolfleet_broker.ledger import tokens
from toolfleet_broker.settings import Settings
from toolfleet_registry.tools.verdicts import read_names

Scope = Literal["submit", "approve", "operate", "metrics"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}"
_SECRET = re.compile(rf"tf_({_NAME})_[0-9a-f]{{48}}")


class Token(msgspec.Struct, frozen=True):
    """Who a bearer is. A name can be used again after a revocation; an id never is."""

    id: str
    name: str
    scope: Scope
    """The first of its scopes."""
    created_at: float
    scopes: tuple[Scope, ...] = ()
    roles: tuple[str, ...] = ()
    delegate: bool = False
    """Whether it may decide in the name of others."""

    def __post_init__(self) -> None:
        if not self.scopes:  # Format 1 stored only `scope`.
            msgspec.structs.force_setattr(self, "scopes", (self.scope,))


class _Stored(msgspec.Struct):
    token: Token
    digest: str


_read = msgspec.json.Decoder(_Stored).decode


def _digest(secret: str) -> str:
    # 192 random bits can't be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def name_in(secret: str) -> str | None:
    """The name that a secret claims, or None if it is not shaped like one."""
    return found[1] if (found := _SECRET.fullmatch(secret)) else None


def _check_name(name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise ValueError(
            "a token's name is 1 to 64 ASCII letters, digits, '_', '.', '@' or '-', "
            f"and starts with a letter or digit; {name!r} is not one"
        )


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @property
    def _stored(self) -> tokens.Tokens:
        return client_for(self._settings).ledger.tokens

    async def create(
        self, name: str, scopes: Scope | Iterable[Scope], roles: Iterable[str] = (), delegate: bool = False
    ) -> str | None:
        """The new token's secret, which nothing can show again. None if the name is taken."""
        _check_name(name)
        listed = list(dict.fromkeys([scopes] if isinstance(scopes, str) else scopes))
        if not listed or not set(listed) <= set(SCOPES):
            raise ValueError(f"scope must be one or more of {', '.join(SCOPES)}, not {scopes!r}")
        names = read_names("roles", roles)
        if (names or delegate) and "approve" not in listed:
            raise ValueError("roles and delegation are for deciding, so they need the scope approve")
        secret, now = f"tf_{name}_{secrets.token_hex(24)}", round(time.time(), 3)
        token = Token(secrets.token_hex(16), name, listed[0], now, tuple(listed), names, delegate)
        await self._stored.add(name, msgspec.json.encode(_Stored(token, _digest(secret))))
        # Read back, because the command is sent again after a lost reply and then answers "taken".
        return secret if await self.verify([secret]) else None

    async def revoke(self, name: str) -> bool:
        """Whether there was such a token."""
        _check_name(name)
        return await self._stored.remove(name)

    async def all(self) -> list[Token]:
        return sorted((_read(text).token for text in await self._stored.all()), key=lambda t: t.name)

    async def verify(self, candidates: Collection[str]) -> dict[str, Token]:
        """The token of each candidate secret that is valid now."""
        names = {secret: name for secret in candidates if (name := name_in(secret))}
        texts = await self._stored.read(list(names.values()))
        stored = {secret: _read(text) for secret, text in zip(names, texts, strict=True) if text}
        return {
            secret: entry.token
            for secret, entry in stored.items()
            if hmac.compare_digest(entry.digest, _digest(secret))
        }
