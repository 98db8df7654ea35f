"""Shows a batch on a terminal: live while it runs, then its results."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from toolfleet.cli.output import brief, console, duration, state, table
from toolfleet_registry.terminal import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

    from toolfleet_broker.client.sync import Batch
    from toolfleet_broker.monitor.batch_status import BatchStatus, CallStatus
    from toolfleet_broker.monitor.calls import Call
    from toolfleet_broker.monitor.timeline import Span
    from toolfleet_registry.results import Results

_MOST_LIVE_ROWS = 20


def follow(
    batch: "Batch", wait: float | None = None, until: "Callable[[BatchStatus], bool] | None" = None
) -> "Results | None":
    """Wait for the results, or until the status is as wanted. Progress goes to standard error."""
    from rich.live import Live

    screen, started, told = console(stderr=True), monotonic(), None
    with Live(console=screen, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        pause = 0.1
        while True:
            with suppress(TimeoutError):
                return batch.wait(pause)
            asked = monotonic()
            status = batch.status()
            pause = max(0.1, 10 * (monotonic() - asked))  # A large batch is looked at less often.
            if until and until(status):
                return None
            if wait is not None and asked - started >= wait:
                raise TimeoutError(f"batch {batch.id} goes on: {status.reason}")
            if screen.is_terminal:
                live.update(_view(status), refresh=True)
            elif (
                asked - started > 2
                and status.reason
                and status.reason != told
                and "running" not in status.counts
            ):
                told = status.reason
                screen.print(printable(f"batch {batch.id}: {told}"))


def _view(status: "BatchStatus") -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    calls = (
        status.calls if len(status.calls) <= _MOST_LIVE_ROWS else [c for c in status.calls if not c.result]
    )
    rows = [
        (call.index, call.name, state(call.state), describe_wait(call)) for call in calls[:_MOST_LIVE_ROWS]
    ]
    settled = sum(call.result is not None for call in status.calls)
    summary = Text(printable(f"{settled} of {len(status.calls)} done; {status.reason}"), "dim")
    return Group(table(("#", "tool", "state", ""), rows), summary)


def describe_wait(call: "CallStatus | Call") -> str:
    """An unfinished call's latest progress, or its approval."""
    if not (progress := call.progress):
        return f"approval {call.approval_id}" if call.approval_id else ""
    amounts = "/".join(f"{amount:.10g}" for amount in (progress.done, progress.total) if amount is not None)
    return brief(f"{amounts if progress.done is not None else ''} {progress.message}".strip())


def describe_timeline(spans: "list[Span]", now: float) -> str:
    """`now` is by Redis's clock, as the spans are."""
    return ", ".join(
        f"{span.kind.replace('_', '-')} {duration(max(0, (span.end or now) - span.start))}" for span in spans
    )


def print_results(results: "Results") -> None:
    rows = [
        (r.index, r.name, state(r.status), r.attempts, duration(r.duration), brief(r.content))
        for r in results
    ]
    console().print(table(("#", "tool", "status", "attempts", "time", "content"), rows))
