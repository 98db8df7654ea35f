"""A credential, and the header that carries it."""

import base64
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

from toolfleet_registry.errors import ToolfleetError

Scheme = Literal["api_key", "bearer", "oauth2", "basic"]


def check_scheme(name: str, scheme: str) -> None:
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
        check_scheme("kind", self.kind)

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
