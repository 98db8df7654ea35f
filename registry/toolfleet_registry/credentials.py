"""Credentials, and where a tool gets them."""

import base64
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolAuthRequired, ToolfleetError
from toolfleet_registry.threads import call_either

Scheme = Literal["api_key", "bearer", "oauth2", "basic"]


def _check_scheme(name: str, scheme: str) -> None:
    if scheme not in get_args(Scheme):
        raise ValueError(f"{name} must be one of {', '.join(get_args(Scheme))}")


def _seconds(moment: float | datetime) -> float:
    return moment.timestamp() if isinstance(moment, datetime) else moment


@dataclass(frozen=True)
class ToolCredential:
    """A secret. `api_key` uses `value`; `bearer` and `oauth2` use `token`; `basic` uses both."""

    kind: Scheme
    value: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    header: str = "x-api-key"
    expires_at: float | datetime | None = None

    def __post_init__(self) -> None:
        _check_scheme("kind", self.kind)

    def is_expired(self, now: float | datetime | None = None) -> bool:
        """Whether `expires_at`, in epoch seconds or as a datetime, has come."""
        if self.expires_at is None:
            return False
        return _seconds(self.expires_at) <= (time.time() if now is None else _seconds(now))

    def secrets(self) -> tuple[str, ...]:
        """The texts to keep out of results and logs."""
        if self.kind == "basic":
            # Some APIs take their key as the user, with an empty password.
            return (self.token or self.value or "", _basic(self.value or "", self.token or ""))
        return (self.value or "", self.token or "")


def _basic(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def as_headers(credential: ToolCredential) -> dict[str, str]:
    """The HTTP header that carries the credential."""
    kind, value, token = credential.kind, credential.value, credential.token
    if kind == "api_key" and value:
        return {credential.header: value}
    if kind == "basic" and value and token is not None:
        return {"Authorization": f"Basic {_basic(value, token)}"}
    if kind in ("bearer", "oauth2") and token:
        return {"Authorization": f"Bearer {token}"}
    missing = "value" if kind in ("api_key", "basic") and not value else "token"
    raise ToolfleetError(f"the {kind} credential has no `{missing}`")


@dataclass(frozen=True)
class ToolAuth:
    """How a tool gets its credential: a static one, or one from a provider that is given the context."""

    scheme: Scheme = "bearer"
    credential: ToolCredential | None = None
    credential_provider: Callable[[RunContext], Any] | None = None
    consent_url: str | None = None
    scopes: Sequence[str] = ()

    def __post_init__(self) -> None:
        _check_scheme("scheme", self.scheme)
        if not isinstance(self.credential, ToolCredential | None):
            raise TypeError(f"credential must be a ToolCredential, not a {type(self.credential).__name__}")
        if isinstance(self.scopes, str):
            raise TypeError("scopes must be a list of strings, not one string")

    async def resolve(self, ctx: RunContext, tool_name: str = "") -> ToolCredential:
        """An unexpired credential, or `ToolAuthRequired`."""
        if self.credential and not self.credential.is_expired():
            return self.credential
        provided = await call_either(self.credential_provider, ctx) if self.credential_provider else None
        if not isinstance(provided, ToolCredential | None):
            raise TypeError(f"a provider must return a ToolCredential, not a {type(provided).__name__}")
        if provided and not provided.is_expired():
            return provided
        raise ToolAuthRequired(tool_name, self.consent_url, self.scopes)
