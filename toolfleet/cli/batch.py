"""`toolfleet batch`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.options import Json, Namespace, Url, connect
from toolfleet.cli.output import brief, console, duration, print_json, state, table
from toolfleet_registry.terminal import printable

if TYPE_CHECKING:
    from toolfleet_broker.monitor.batch_status import BatchStatus, CallStatus

app = typer.Typer(name="batch", help="Show or cancel a batch.", no_args_is_help=True)


@app.command()
def show(
    id: str,
    wait: Annotated[
        float | None, typer.Option(min=0, help="First wait up to these seconds for it to end; else exit 6.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Show each call's state, timeline and result, and why the batch has not ended."""
    batch = connect(url, namespace).batch(id)
    if wait is not None:
        from toolfleet.cli.progress import follow

        follow(batch, wait)
    _print(batch.status(), as_json)


@app.command()
def cancel(id: str, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Cancel the calls that have not ended, and show the batch."""
    batch = connect(url, namespace).batch(id)
    batch.cancel()
    _print(batch.status(), as_json)


def _print(status: "BatchStatus", as_json: bool) -> None:
    if as_json:
        return print_json(status.to_dict())
    counts = ", ".join(f"{count} {name}" for name, count in status.counts.items()) or "no calls"
    progress = f"is done: {counts}" if status.done else f"goes on: {status.reason}"
    rows = [
        (call.index, call.name, state(call.state), call.attempts, _timeline(call), _outcome(call))
        for call in status.calls
    ]
    screen = console()
    screen.print(printable(f"batch {status.id} {progress}"))
    return screen.print(table(("#", "tool", "state", "attempts", "timeline", "content"), rows))


def _timeline(call: "CallStatus") -> str:
    return ", ".join(
        f"{span.kind.replace('_', '-')} {duration(max(0, (span.end or time.time()) - span.start))}"
        for span in call.timeline
    )


def _outcome(call: "CallStatus") -> str:
    if call.result:
        return brief(call.result.content)
    return f"approval {call.approval_id}" if call.approval_id else ""
