"""Says what an unfinished call is doing."""

from toolfleet.mcp_serving.callers import Context
from toolfleet_broker.monitor.batch_status import BatchStatus
from toolfleet_registry.context import Progress

_LEAST_STEP = 0.001


def progress_of(status: BatchStatus) -> Progress:
    """What the tool last reported while it runs, and otherwise why the call waits."""
    (call,) = status.calls
    if call.approval_id:
        return Progress(f"awaiting approval {call.approval_id}")
    return (
        call.progress if call.progress and call.state == "running" else Progress(status.reason or call.state)
    )


class ProgressNotices:
    """Sends progress if the request asked for it. That keeps many clients from timing it out."""

    def __init__(self, ctx: Context) -> None:
        self._session = ctx.session
        self._sent = -_LEAST_STEP

    async def send(self, status: BatchStatus) -> None:
        progress = progress_of(status)
        # The protocol wants each figure to be above the last, even when nothing has moved.
        self._sent = max(progress.done or 0, round(self._sent + _LEAST_STEP, 3))
        await self._session.report_progress(self._sent, progress.total, progress.message)
