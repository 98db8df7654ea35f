"""Questions that only a worker can answer, because only workers have the tools' code."""

from typing import Literal

from msgspec.structs import replace

from toolfleet_broker.client.drafting import draft
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.client.submission import Submission
from toolfleet_broker.settings import Settings
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_registry.results import Results

CHECK_SECONDS = 10.0


async def check(
    settings: Settings, question: Literal["when", "edit"], calls: list[ToolCall], context: BatchOptions
) -> Results:
    """Take calls up to the gate and no further. One that no worker answers in time is `cancelled`."""
    batch = draft(calls, {**context, "deadline": CHECK_SECONDS, "retention": CHECK_SECONDS}, settings)
    batch = replace(batch, kind="check", options=replace(batch.options, check=question))
    return await Submission(settings, batch).run()
