"""The options of a vote and of a listing of approvals, described in docs/approvals.md."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, Required, TypedDict, get_args

from toolfleet_broker.client.options import check_text
from toolfleet_broker.ledger.approval_search import Filter, Listing, View

MAX_REASON_LENGTH = 10_000

Tools = str | Iterable[str] | None
Order = Literal["oldest", "newest"]
ClosedStatus = Literal["approved", "denied", "expired", "cancelled"]


class DenyOptions(TypedDict, total=False):
    by: Required[str]
    roles: Iterable[str]
    reason: str
    note: str
    via: str | None


class ApproveOptions(DenyOptions, total=False):
    arguments: Any
    remember: bool
    revision: int | None
    confirm: bool


class PendingFilters(TypedDict, total=False):
    identity: str | None
    session_id: str | None
    batch_id: str | None
    text: str | None
    order: Order | None


class HistoryFilters(PendingFilters, total=False):
    by: str | None
    status: ClosedStatus | None
    since: float | datetime | None
    until: float | datetime | None


def check_names(given: Mapping[str, Any], kind: Any) -> None:
    """Refuse an option that is not one of this TypedDict's, as Python would for a keyword."""
    if unknown := given.keys() - kind.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(kind.__annotations__)}")


def tool_names(tool: Tools) -> list[str]:
    names = [] if tool is None else [tool] if isinstance(tool, str) else sorted(set(tool))
    for name in names:
        check_text("tool", name)
    if tool is not None and not names:
        raise ValueError("tool must name at least one tool, or be None for all")
    return names


def read_filter(listing: Listing, tool: Tools, given: Mapping[str, Any], view: View | None = None) -> Filter:
    check_names(given, PendingFilters if listing == "pending" else HistoryFilters)
    texts = {name: given.get(name) for name in ("identity", "session_id", "batch_id", "text", "by")}
    for name, value in texts.items():
        if value is not None:
            check_text(name, value)
    for name, kind in (("order", Order), ("status", ClosedStatus)):
        if given.get(name) not in (None, *get_args(kind)):
            raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {given[name]!r}")
    order = given.get("order") or ("oldest" if listing == "pending" else "newest")
    return Filter(
        listing=listing,
        newest_first=order == "newest",
        tools=tool_names(tool),
        identity=texts["identity"],
        session_id=texts["session_id"],
        batch_id=texts["batch_id"],
        text=texts["text"],
        by=texts["by"],
        status=given.get("status"),
        since=read_moment("since", given.get("since")),
        before=read_moment("until", given.get("until")),
        view=view,
    )


def read_moment(name: str, given: object) -> int | None:
    """In ms."""
    if given is None:
        return None
    seconds = given.timestamp() if isinstance(given, datetime) else given
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not abs(seconds) < 1e11:
        raise ValueError(f"{name} must be a datetime or epoch seconds, not {given!r}")
    return math.ceil(round(seconds * 1000, 2))
