"""`toolfleet pause`, `resume`, `erase`, `prune`, `events` and `actions`."""

import getpass
import os
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, cast

import typer

from toolfleet.cli.filters import TIME_HELP, parse_time
from toolfleet.cli.options import Json, Namespace, Url, connect
from toolfleet.cli.output import console, print_json, table
from toolfleet_registry.terminal import printable

if TYPE_CHECKING:
    from toolfleet_broker.ledger.events import Event
    from toolfleet_broker.ledger.operations import Prunable

_COMMON = ("id", "type", "at")

By = Annotated[str | None, typer.Option(help="Who acts, for the record. [default: your login name]")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]


def who(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


def ask_first(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise ValueError(f"{question} There is no terminal to ask on; add --yes to go ahead")
    typer.confirm(printable(question), abort=True, err=True)


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")


def pause(tool: str, by: By = None, url: Url = None, namespace: Namespace = None) -> None:
    """Start no more calls of a tool, on any worker, until it is resumed."""
    connect(url, namespace).pause_tool(tool, by=who(by))


def resume(tool: str, by: By = None, url: Url = None, namespace: Namespace = None) -> None:
    """Let a paused tool's calls start again."""
    connect(url, namespace).resume_tool(tool, by=who(by))


def erase(
    identity: str,
    yes: Yes = False,
    by: By = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Cancel an identity's work, and remove its arguments, results and name from Redis."""
    import msgspec

    fleet = connect(url, namespace)
    ask_first(f"Erase {identity!r} and its {fleet.count_calls(identity=identity)} for good?", yes)
    erased = fleet.erase(identity, by=who(by))
    if as_json:
        return print_json(msgspec.to_builtins(erased))
    return print(f"erased calls: {erased.calls}, batches: {erased.batches}, approvals: {erased.approvals}")


def prune(
    kind: Annotated[str, typer.Argument(help="batches, history, unique_results or webhooks.")],
    before: Annotated[str, typer.Option(help=f"Only what ended before this. {TIME_HELP}")],
    yes: Yes = False,
    by: By = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Make room in Redis by freeing old data before its time. No call runs twice for it."""
    fleet = connect(url, namespace)
    moment = parse_time(fleet, "--before", before) or 0
    ask_first(f"Free the {kind} from before {local_time(moment)} for good?", yes)
    print(f"pruned: {fleet.prune(cast('Prunable', kind), before=moment, by=who(by))}")


def events(
    group: Annotated[str, typer.Option(help="Its consumers share the events, and keep their place.")] = "cli",
    type: Annotated[
        list[str] | None, typer.Option(help="Only this type, or a family such as 'call.*'. Repeatable.")
    ] = None,
    idle: Annotated[float | None, typer.Option(min=0, help="Exit after these seconds without one.")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Print the events that the group has not had yet, and then new ones as they come."""
    for event in connect(url, namespace).events.consume(group=group, types=type or None, timeout=idle):
        if as_json:
            print_json(event.to_dict())
        else:
            print(printable(f"{local_time(event.at)}  {event.type}  {_facts(event)}"), flush=True)


def actions(
    limit: Annotated[int, typer.Option(min=1, help="The most to show.")] = 100,
    after: Annotated[int | None, typer.Option(min=1, help="Start after this id, for the next page.")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """List what operators did, newest first."""
    found = connect(url, namespace).events.actions(limit, after)
    if as_json:
        return print_json([each.to_dict() for each in found])
    rows = [(each.id, local_time(each.at), each.type, _facts(each)) for each in found]
    return console().print(table(("id", "time", "action", ""), rows))


def _facts(event: "Event") -> str:
    facts = event.to_dict().items()
    return " ".join(f"{name}={value}" for name, value in facts if value is not None and name not in _COMMON)
