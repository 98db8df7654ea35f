"""`toolfleet batch`."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.operating import By, who
from toolfleet.cli.options import Json, Namespace, Url, connect
from toolfleet.cli.output import brief, console, print_json, state, table
from toolfleet.cli.progress import describe_timeline, describe_wait, follow
from toolfleet_registry.terminal import printable

if TYPE_CHECKING:
    from toolfleet_broker.monitor.batch_status import BatchStatus, CallStatus

app = typer.Typer(name="batch", help="Show, cancel or delete a batch.", no_args_is_help=True)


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
        follow(batch, wait)
    _print(batch.status(), as_json)


@app.command()
def cancel(
    id: str, by: By = None, as_json: Json = False, url: Url = None, namespace: Namespace = None
) -> None:
    """Cancel the calls that have not ended, and show the batch."""
    fleet = connect(url, namespace)
    fleet.cancel_batch(id, by=who(by))
    _print(fleet.batch(id).status(), as_json)


@app.command()
def delete(id: str, url: Url = None, namespace: Namespace = None) -> None:
    """Free a finished batch's results now. Its failed calls stay for `failure_retention`."""
    connect(url, namespace).batch(id).delete()


def _print(status: "BatchStatus", as_json: bool) -> None:
    if as_json:
        return print_json(status.to_dict())
    counts = ", ".join(f"{count} {name}" for name, count in status.counts.items()) or "no calls"
    progress = f"is done: {counts}" if status.done else f"goes on: {status.reason}"
    rows = [
        (
            call.index,
            call.name,
            state(call.state),
            call.attempts,
            describe_timeline(call.timeline, status.now),
            _outcome(call),
        )
        for call in status.calls
    ]
    screen = console()
    screen.print(printable(f"batch {status.id} {progress}"))
    return screen.print(table(("#", "tool", "state", "attempts", "timeline", "content"), rows))


def _outcome(call: "CallStatus") -> str:
    return brief(call.result.content) if call.result else describe_wait(call)
