"""What an approver can answer, and the terms under which a paused call waits."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from msgspec import Struct

from toolfleet_registry.limits import MAX_NAME_LENGTH, check_seconds

MAX_APPROVALS = 20
_MOST_NAMES = 100
_LONGEST_EXPLANATION = 2000


class ApprovalTerms(Struct, frozen=True):
    """Who decides a paused call, and how. They are the terms of all the approvers that paused it."""

    roles: tuple[tuple[str, ...], ...] = ()
    """A decider needs one role of each group."""
    approvals: int = 1
    requester: bool = False
    """The call's own identity must approve. With `needs_others`, the others must as well."""
    editable: bool | tuple[str, ...] = True
    expires_in: float | None = None
    remind_every: float | None = None
    remember: bool = False

    @property
    def needs_others(self) -> bool:
        """Whether it takes approvals that the call's own identity can't give."""
        return bool(self.roles) or self.approvals > 1

    def __and__(self, other: "ApprovalTerms") -> "ApprovalTerms":
        return ApprovalTerms(
            roles=tuple(sorted({*self.roles, *other.roles})),
            approvals=max(self.approvals, other.approvals),
            requester=self.requester or other.requester,
            editable=_editable_under_both(self.editable, other.editable),
            expires_in=min(filter(None, (self.expires_in, other.expires_in)), default=None),
            remind_every=min(filter(None, (self.remind_every, other.remind_every)), default=None),
            remember=self.remember and other.remember,
        )


class Paused(Struct, frozen=True):
    """The verdict of one `Pause`, or of several together."""

    why: str = ""
    terms: ApprovalTerms = ApprovalTerms()

    def __and__(self, other: "Paused") -> "Paused":
        whys = dict.fromkeys(filter(None, (*self.why.split("; "), *other.why.split("; "))))
        return Paused("; ".join(whys), self.terms & other.terms)


@dataclass(frozen=True)
class Pause:
    """Have people decide a call. Return it from an approver, or give it as the approver.

    docs/approvals.md describes each term.
    """

    why: str = ""
    _: KW_ONLY
    roles: Sequence[str] = ()
    approvals: int = 1
    requester: bool = False
    editable: bool | Sequence[str] | None = None
    """Left out, it is True, except from a batch's function, which can't be asked about an edit."""
    expires_in: float | None = None
    remind_every: float | None = None
    remember: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "why", _explanation("why", self.why))
        object.__setattr__(self, "roles", read_names("roles", self.roles))
        if not isinstance(self.editable, bool | None):
            object.__setattr__(self, "editable", read_names("editable", self.editable) or False)
        if type(self.approvals) is not int or not 1 <= self.approvals <= MAX_APPROVALS:
            raise ValueError(
                f"approvals must be a whole number from 1 to {MAX_APPROVALS}, not {self.approvals!r}"
            )
        for flag in ("requester", "remember"):
            if not isinstance(getattr(self, flag), bool):
                raise ValueError(f"{flag} must be True or False, not {getattr(self, flag)!r}")
        check_seconds("expires_in", self.expires_in)
        check_seconds("remind_every", self.remind_every)
        if self.requester and (self.roles or self.approvals > 1):
            raise ValueError(
                "requester=True lets only the call's identity decide, so it can't go with roles, "
                "or with approvals above 1"
            )

    def verdict(self, editable_by_default: bool = True) -> Paused:
        editable = editable_by_default if self.editable is None else self.editable
        terms = ApprovalTerms(
            roles=(tuple(self.roles),) if self.roles else (),
            approvals=self.approvals,
            requester=self.requester,
            editable=editable if isinstance(editable, bool) else tuple(editable),
            expires_in=self.expires_in and float(self.expires_in),
            remind_every=self.remind_every and float(self.remind_every),
            remember=self.remember,
        )
        return Paused(self.why, terms)


@dataclass(frozen=True)
class Deny:
    """Refuse a call, and tell the model why."""

    reason: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", _explanation("reason", self.reason) or "the policy denies it.")


Verdict = Literal["approve"] | Deny | Paused


def read_names(option: str, given: object) -> tuple[str, ...]:
    """Roles or argument names, sorted. One string is one name."""
    listed = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [None]
    names = {
        name
        for name in listed
        if isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()
    }
    if len(listed) > _MOST_NAMES or not all(isinstance(name, str) and name in names for name in listed):
        raise ValueError(f"{option} must be a list of up to {_MOST_NAMES} names, not {given!r:.200}")
    return tuple(sorted(names))


def _explanation(option: str, text: object) -> str:
    # It often quotes arguments, whose length or spelling must not make the policy fail.
    if not isinstance(text, str):
        raise ValueError(f"{option} must be a string, not {type(text).__name__}")
    return text[:_LONGEST_EXPLANATION].encode(errors="replace").decode()


def _editable_under_both(
    one: bool | tuple[str, ...], other: bool | tuple[str, ...]
) -> bool | tuple[str, ...]:
    if isinstance(one, bool):
        return one and other
    if isinstance(other, bool):
        return other and one
    return tuple(name for name in one if name in other) or False
