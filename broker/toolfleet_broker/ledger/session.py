"""A runner's exchanges with the ledger, from joining until it is fenced or leaves."""

from collections.abc import Callable, Iterable, Mapping

from toolfleet_broker.ledger.reports import Report, Reports
from toolfleet_broker.ledger.runners import Exchange, Exchanged, Runners


class Session:
    """Numbers the exchanges, and keeps reports until a reply shows that they have arrived.

    `holds_lease` says whether the runner's lease was last renewed less than one lease ago.
    """

    def __init__(self, runners: Runners, runner: str, pool: str, holds_lease: Callable[[], bool]) -> None:
        self.runner, self.pool = runner, pool
        self.reports = Reports()
        self.number = 0
        """Of the latest exchange. The calls that it claimed are reported under this number."""
        self._runners, self._holds_lease = runners, holds_lease
        self._heard = 0
        self._unconfirmed: list[Report] = []

    @property
    def has_reports(self) -> bool:
        return bool(self._unconfirmed or self.reports)

    async def exchange(
        self,
        free: Mapping[str, int],
        *,
        shares: Mapping[str, int] | None = None,
        cached: Iterable[str] = (),
        woken: bool = False,
        answers_unknown: bool = False,
    ) -> Exchanged:
        """Report and claim; `Exchange` describes the arguments. After `FleetUnavailable`, call it again."""
        self._unconfirmed = self._unconfirmed or self.reports.take()
        self.number += 1
        reply = await self._runners.exchange(
            Exchange(
                runner=self.runner,
                pool=self.pool,
                number=self.number,
                heard=self._heard,
                reports=self._unconfirmed,
                free=free,
                shares=shares or {},
                cached=dict.fromkeys(cached, True),
                woken=woken,
                answers_unknown=answers_unknown,
            )
        )
        self._heard, self._unconfirmed = self.number, []
        return reply
