"""Questions that only a worker can answer, because only workers have the tools' code."""

from typing import Literal

from toolfleet_broker.client.batch import submit_and_wait
from toolfleet_broker.client.submission import BatchOptions, Submission
from toolfleet_broker.ledger.records import PROBES
from toolfleet_broker.settings import Settings
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_registry.results import Results

PROBE_SECONDS = 10.0


async def probe(
    settings: Settings, question: Literal["when", "edit"], calls: list[ToolCall], context: BatchOptions
) -> Results:
    """Take calls up to the gate and no further. One that no worker answers in time is `cancelled`."""
    batch = Submission(calls, {**context, "deadline": PROBE_SECONDS}, settings)
    batch.lane, batch.keep, batch.options.probe = PROBES, PROBE_SECONDS, question
    return await submit_and_wait(batch)
