"""The errors that tools raise, and those that the pipeline raises about tools."""

import importlib
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Self

from toolfleet_registry.media import Media


class ToolfleetError(Exception):
    """The base of every error that toolfleet raises."""


class ToolError(ToolfleetError):
    """A tool's own failure. It can refuse a retry, name its delay, and give a `value` and `media`."""

    effect_unknown = False
    """A tool raises it to say that it did nothing. Where toolfleet raises it, that may not be known."""

    def __init__(
        self,
        message: str,
        retry: bool = True,
        retry_after: float | None = None,
        *,
        value: Any = None,
        media: Sequence[Media] = (),
    ) -> None:
        if retry_after is not None and not 0 <= retry_after < math.inf:
            raise ValueError(f"retry_after must be a number of seconds, not {retry_after!r}")
        super().__init__(message)
        self.retry = retry
        self.retry_after = retry_after
        self.value = value
        self.media = tuple(media)

    def with_unknown_effect(self) -> Self:
        """For a failure that may have followed the tool's effect, so its `unique_by` values stay taken."""
        self.effect_unknown = True
        return self


class InvalidCall(ToolfleetError, ValueError):
    """A call that cannot run as written. The message is for the model."""


class ToolAuthRequired(ToolfleetError):
    """No credential is at hand, so a person must give consent first."""

    def __init__(self, tool: str, consent_url: str | None = None, scopes: Sequence[str] | None = ()) -> None:
        super().__init__(f"tool {tool} requires authorization")
        self.tool = tool
        self.consent_url = consent_url
        self.scopes = list(scopes or ())

    def as_model_error(self) -> str:
        """The text to show the model."""
        text = f"error: tool {self.tool} requires authorization"
        if self.consent_url:
            text += f"; ask the user to visit {self.consent_url}"
        if self.scopes:
            text += f" (scopes: {', '.join(self.scopes)})"
        return text


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ToolfleetError(
            f"{error.name} is not installed. In toolfleet's checkout, run: pip install '.[{extra}]'"
        ) from error
