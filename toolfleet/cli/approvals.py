"""`toolfleet approvals`."""

import getpass
import json
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolfleet.cli.options import Json, Namespace, Url, connect
from toolfleet.cli.output import brief, console, duration, print_json, state, table
from toolfleet_registry.terminal import printable

if TYPE_CHECKING:
    from toolfleet_broker.client.approval import Approval
    from toolfleet_broker.client.fleet import AsyncFleet

app = typer.Typer(name="approvals", help="List, watch and decide paused calls.", no_args_is_help=True)

Tools = Annotated[list[str] | None, typer.Option("--tool", help="Only this tool. Repeat it for several.")]
Limit = Annotated[int, typer.Option(min=1, help="The most to show.")]
After = Annotated[int | None, typer.Option(min=0, help="Start after this cursor, for the next page.")]
By = Annotated[str | None, typer.Option(help="Who decides. [default: your login name]")]


@app.command("list")
def list_pending(
    tool: Tools = None,
    limit: Limit = 100,
    after: After = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """List pending approvals, oldest first."""

    def row(each: "Approval") -> Sequence[object]:
        return each.id, each.tool, each.identity, _since(each.requested_at), brief(_text(each.arguments))

    found = connect(url, namespace).approvals.pending(tool or None, limit + 1, after)
    _print_page(found, limit, as_json, ("id", "tool", "identity", "age", "arguments"), row)


@app.command()
def history(
    tool: Tools = None,
    limit: Limit = 100,
    after: After = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """List decided, expired and cancelled approvals, newest first."""

    def row(each: "Approval") -> Sequence[object]:
        versions = (each.arguments, each.edited_arguments)
        arguments = " → ".join(brief(_text(version)) for version in versions if version is not None)
        decision = (state(each.status), each.by, _since(each.decided_at), brief(each.reason or ""))
        return each.id, each.tool, *decision, arguments

    found = connect(url, namespace).approvals.history(tool or None, limit + 1, after)
    _print_page(found, limit, as_json, ("id", "tool", "status", "by", "ago", "reason", "arguments"), row)


@app.command()
def show(id: str, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Show one approval, with its arguments in full."""
    _print(connect(url, namespace).approvals.get(id), as_json)


@app.command()
def approve(
    id: str,
    arguments: Annotated[
        str | None, typer.Option(help="A JSON object to run in place of the call's.")
    ] = None,
    reason: Annotated[str, typer.Option(help="For the history.")] = "",
    by: By = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Release a call. Exits 5 if another decision came first."""
    if arguments is not None and not arguments.strip():  # An unset shell variable must not drop them all.
        raise ValueError("--arguments is empty; give a JSON object, or leave it out")
    approvals = connect(url, namespace).approvals
    _print(approvals.approve(id, by=by or getpass.getuser(), arguments=arguments, reason=reason), as_json)


@app.command()
def deny(
    id: str,
    reason: Annotated[str, typer.Option(help="The model is told this.")] = "",
    by: By = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Refuse a call. Exits 5 if another decision came first."""
    _print(connect(url, namespace).approvals.deny(id, by=by or getpass.getuser(), reason=reason), as_json)


@app.command()
def watch(tool: Tools = None, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Print each pending approval, and then new ones as they come. Takes none from a consumer."""
    from toolfleet_broker.client.background import wait_for

    wait_for(_watch(connect(url, namespace).aio, tool or None, as_json))


async def _watch(fleet: "AsyncFleet", tool: list[str] | None, as_json: bool) -> None:
    from contextlib import suppress

    from toolfleet import FleetUnavailable

    after = None
    await fleet.approvals.count()  # An unreachable Redis is an error at the start, and is waited out later.
    async for _ in fleet.approvals.changes():
        with suppress(FleetUnavailable):
            while page := await fleet.approvals.pending(tool, 200, after):
                after = page[-1].cursor
                for approval in page:
                    _print(approval, as_json)


def _text(arguments: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps(arguments, ensure_ascii=False, indent=indent)


def _since(moment: float | None) -> str:
    return duration(moment and max(0, time.time() - moment))


def _print(approval: "Approval", as_json: bool) -> None:
    if as_json:
        return print_json(approval.to_dict())
    lines = [f"{approval.id} {approval.tool}: {approval.status}{f' by {approval.by}' if approval.by else ''}"]
    about = {"reason": approval.reason, "identity": approval.identity, "batch": approval.batch_id}
    lines += [f"  {name}: {value}" for name, value in about.items() if value]
    for name, arguments in (("arguments", approval.arguments), ("edited to", approval.edited_arguments)):
        if arguments is not None:
            lines += [f"  {line}" for line in f"{name}: {_text(arguments, indent=2)}".split("\n")]
    return print("\n".join(map(printable, lines)), flush=True)


def _print_page(
    found: "list[Approval]",
    limit: int,
    as_json: bool,
    columns: Sequence[str],
    row: "Callable[[Approval], Sequence[object]]",
) -> None:
    """`found` has one more than `limit` if another page follows."""
    page = found[:limit]
    if as_json:
        print_json([approval.to_dict() for approval in page])
    elif page:
        grid = table(columns, map(row, page))
        grid.columns[0].no_wrap = True  # An id that is folded can't be copied.
        console().print(grid)
    else:
        print("There are none.")
    if len(found) > limit:
        print(f"More follow: add --after {page[-1].cursor}", file=sys.stderr)
