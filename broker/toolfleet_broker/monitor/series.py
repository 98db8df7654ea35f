"""The last hour, a minute at a time."""

import msgspec

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.monitor import MINUTE, Minute
from toolfleet_broker.monitor.fleet_status import read_overview
from toolfleet_broker.monitor.statistics import errors, percentile


class Point(msgspec.Struct):
    """The minute that starts at `at`."""

    at: float
    attempts: int
    errors: int
    lost: int
    p50: float | None
    p99: float | None
    waiting: int | None
    """Queued calls as the minute began, or None if no worker was up to look. In the last point, as of now."""


class Series(msgspec.Struct):
    step: int
    """Seconds."""
    points: list[Point]
    """Oldest first. The last is not over yet."""


async def read_series(ledger: Ledger, tool: str | None) -> Series:
    points = [_point(minute) for minute in await ledger.monitor.last_hour(tool)]
    depths = (await read_overview(ledger)).depths
    points[-1].waiting = depths.total() if tool is None else depths[tool]
    return Series(MINUTE, points)


def _point(minute: Minute) -> Point:
    counts = minute.read_counts()
    return Point(
        at=minute.start / 1000,
        attempts=counts.buckets.total(),
        errors=errors(counts),
        lost=counts.endings["lost"],
        p50=percentile(counts, 0.5),
        p99=percentile(counts, 0.99),
        waiting=counts.waiting if minute.sampled else None,
    )
