"""The batch that a follow-up follows."""

from typing import Any, NamedTuple

from toolfleet_broker.celery.internals import as_literal
from toolfleet_broker.ledger.results import Head
from toolfleet_registry.results import Results


class FinishedBatch(NamedTuple):
    head: Head
    results: Results

    @property
    def finished_at(self) -> float:
        """In epoch seconds."""
        return max((each.finished_at or 0 for each in self.results), default=self.head.created / 1000)

    def for_celery(self) -> list[dict[str, Any]]:
        """The results as a task gets them."""
        results: list[dict[str, Any]] = as_literal(self.results.to_dicts())
        return results
