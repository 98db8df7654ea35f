"""The options by which both calls and approvals are found."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from toolfleet.fleet import Fleet

TIME_HELP = "A date, a time in ISO 8601 (local unless it has a zone), or an age such as 30m, 12h or 7d."
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

Identity = Annotated[str | None, typer.Option(help="Only calls made for this identity.")]
Session = Annotated[str | None, typer.Option("--session-id", help="Only calls of this session.")]


def now(fleet: "Fleet") -> float:
    """By Redis's clock, which stamps the calls."""
    from toolfleet_broker.client.background import wait_for

    async def ask() -> float:
        return await fleet.aio.ledger.server.time()

    return wait_for(ask())


def parse_time(fleet: "Fleet", flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", text):
        return max(now(fleet) - float(age[1]) * _UNITS[age[2]], 0)
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise ValueError(f"{flag} can't be {text!r}. {TIME_HELP}") from None
