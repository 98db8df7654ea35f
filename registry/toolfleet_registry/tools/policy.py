"""What a tool's owner says about how it may run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from toolfleet_registry.limits import check_count, check_seconds
from toolfleet_registry.tools.approvers import Approver, check_approver
from toolfleet_registry.tools.auth import ToolAuth

_PERIODS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
DEFAULT_UNIQUE_SECONDS = 86400


class PolicyOptions(TypedDict, total=False):
    """`Policy`'s fields as keyword arguments."""

    timeout: float | None
    retries: int | None
    auth: ToolAuth | None
    approver: Approver
    idempotent: bool
    process: bool
    queue: str | None
    concurrency: int | None
    rate_limit: str | None
    per_identity: bool
    unique_by: Sequence[str] | None
    unique_for: float | None


@dataclass(frozen=True, slots=True)
class Policy:
    """A tool's settings. `timeout` and `retries` left as None are the batch's to set."""

    timeout: float | None = None
    retries: int | None = None
    auth: ToolAuth | None = None
    approver: Approver = None
    idempotent: bool = False
    process: bool = False
    queue: str | None = None
    concurrency: int | None = None
    rate_limit: str | None = None
    per_identity: bool = False
    unique_by: Sequence[str] | None = None
    unique_for: float | None = None

    def __post_init__(self) -> None:
        check_seconds("timeout", self.timeout)
        check_count("retries", self.retries, 0)
        check_count("concurrency", self.concurrency, 1)
        check_approver(self.approver)
        self.rate()
        for flag in ("idempotent", "process", "per_identity"):
            if not isinstance(getattr(self, flag), bool):
                raise ValueError(f"{flag} must be True or False, not {getattr(self, flag)!r}")
        if not isinstance(self.auth, ToolAuth | None):
            raise ValueError(f"auth must be a ToolAuth, not a {type(self.auth).__name__}")
        if self.queue is not None and not re.fullmatch(r"[\w.-]{1,64}", self.queue, re.ASCII):
            raise ValueError(f"queue must be letters, digits, '_', '.' or '-', not {self.queue!r}")
        if self.per_identity and not (self.concurrency or self.rate_limit):
            raise ValueError("per_identity needs a concurrency or a rate_limit to apply to")
        check_seconds("unique_for", self.unique_for)
        if self.unique_by is not None:
            object.__setattr__(self, "unique_by", _argument_names(self.unique_by))
        elif self.unique_for is not None:
            raise ValueError("unique_for needs unique_by, the arguments that make a call unique")

    def rate(self) -> tuple[int, int] | None:
        """`rate_limit` as (calls, seconds)."""
        if self.rate_limit is None:
            return None
        match = re.fullmatch(r"([1-9]\d{0,8})/([1-9]\d{0,3})?([smhd])", str(self.rate_limit))
        if not match:
            raise ValueError(
                f"rate_limit must look like '10/s', '100/m', '5/h' or '20/15m', not {self.rate_limit!r}"
            )
        return int(match[1]), int(match[2] or 1) * _PERIODS[match[3]]


def _argument_names(given: object) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
        raise ValueError(f"unique_by must be a list of one or more argument names, not {given!r}")
    return tuple(names)
