"""Where a tool gets its credential."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolAuthRequired
from toolfleet_registry.execution.threads import call_either
from toolfleet_registry.tools.credentials import Scheme, ToolCredential, check_scheme


@dataclass(frozen=True)
class ToolAuth:
    """How a tool gets its credential: a static one, or one from a provider that is given the context."""

    scheme: Scheme = "bearer"
    credential: ToolCredential | None = None
    credential_provider: Callable[[RunContext], Any] | None = None
    consent_url: str | None = None
    scopes: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_scheme("scheme", self.scheme)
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
