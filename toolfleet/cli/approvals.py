"""`toolfleet approvals`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from toolfleet.cli.approval_output import (
    export_csv,
    print_approval,
    print_history,
    print_pending,
    print_permissions,
)
from toolfleet.cli.filters import TIME_HELP, Identity, Session, parse_time
from toolfleet.cli.operating import By, who
from toolfleet.cli.options import Json, Namespace, Url, connect
from toolfleet.cli.output import print_json

if TYPE_CHECKING:
    from toolfleet_broker.client.approval import Approval
    from toolfleet_broker.client.fleet import AsyncFleet
    from toolfleet_broker.client.sync_approvals import Approvals

app = typer.Typer(name="approvals", help="List, watch and decide paused calls.", no_args_is_help=True)

_PAGE, _EXPORT_PAGE = 100, 1000

Tools = Annotated[list[str] | None, typer.Option("--tool", help="Only this tool. Repeat it for several.")]
BatchId = Annotated[str | None, typer.Option("--batch", help="Only calls of this batch.")]
Text = Annotated[str | None, typer.Option(help="Text in the tool, identity, session or arguments.")]
After = Annotated[int | None, typer.Option(min=0, help="Start after this cursor, for the next page.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role of theirs. Repeat it for several.")]
Note = Annotated[str, typer.Option(help="For the history alone.")]
Reveal = Annotated[bool, typer.Option("--reveal", help="Show the values of secret arguments.")]


@app.command("list")
def list_pending(
    tool: Tools = None,
    identity: Identity = None,
    session_id: Session = None,
    batch_id: BatchId = None,
    text: Text = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to show.")] = _PAGE,
    after: After = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """List pending approvals, oldest first."""
    found = connect(url, namespace).approvals.pending(
        tool or None, limit + 1, after, identity=identity, session_id=session_id, batch_id=batch_id, text=text
    )
    print_pending(found, limit, as_json)


@app.command()
def history(
    tool: Tools = None,
    identity: Identity = None,
    session_id: Session = None,
    batch_id: BatchId = None,
    text: Text = None,
    by: Annotated[str | None, typer.Option(help="Only those that this person voted on.")] = None,
    status: Annotated[
        Literal["approved", "denied", "expired", "cancelled"] | None, typer.Option(help="Only these.")
    ] = None,
    since: Annotated[str | None, typer.Option(help=f"Closed at or after this. {TIME_HELP}")] = None,
    until: Annotated[str | None, typer.Option(help="Closed before this.")] = None,
    export: Annotated[
        Literal["jsonl", "csv"] | None, typer.Option("--format", help="Export them whole, in this format.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"The most to show. [default: {_PAGE}, or all in an export]")
    ] = None,
    after: After = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """List or export decided, expired and cancelled approvals, newest first."""
    if export and as_json:
        raise ValueError("give either --format or --json")
    fleet = connect(url, namespace)
    filters: dict[str, Any] = {
        "tool": tool or None,
        "identity": identity,
        "session_id": session_id,
        "batch_id": batch_id,
        "text": text,
        "by": by,
        "status": status,
        "since": parse_time(fleet, "--since", since),
        "until": parse_time(fleet, "--until", until),
    }
    approvals = fleet.approvals
    if export == "csv":
        export_csv(_whole_history(approvals, filters, limit, after))
    elif export == "jsonl":
        for approval in _whole_history(approvals, filters, limit, after):
            print_json(approval.to_dict())
    else:
        most = limit or _PAGE
        print_history(approvals.history(limit=most + 1, after=after, **filters), most, as_json)


@app.command()
def show(
    id: str, reveal: Reveal = False, as_json: Json = False, url: Url = None, namespace: Namespace = None
) -> None:
    """Show one approval, with its arguments in full, its terms and its votes."""
    approval = connect(url, namespace).approvals.get(id)
    print_approval(approval.revealed() if reveal else approval, as_json)


@app.command()
def approve(
    id: str,
    arguments: Annotated[
        str | None, typer.Option(help="A JSON object to run in place of the call's.")
    ] = None,
    reason: Annotated[str, typer.Option(help="For the history.")] = "",
    note: Note = "",
    by: By = None,
    roles: Roles = None,
    remember: Annotated[
        bool, typer.Option("--remember", help="Also let such calls of this session through.")
    ] = False,
    revision: Annotated[
        int | None, typer.Option(min=0, help="The revision that you saw. Needed once another has edited it.")
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="For one in doubt: you have checked that its call did not run.")
    ] = False,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Vote for a call, which runs once its terms are met. Exits 5 if another decision came first."""
    if arguments is not None and not arguments.strip():  # An unset shell variable must not drop them all.
        raise ValueError("--arguments is empty; give a JSON object, or leave it out")
    approval = connect(url, namespace).approvals.approve(
        id,
        by=who(by),
        roles=roles or (),
        arguments=arguments,
        reason=reason,
        note=note,
        remember=remember,
        revision=revision,
        confirm=confirm,
    )
    print_approval(approval, as_json)


@app.command()
def deny(
    id: str,
    reason: Annotated[str, typer.Option(help="The model is told this.")] = "",
    note: Note = "",
    by: By = None,
    roles: Roles = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Refuse a call. Exits 5 if another decision came first."""
    approvals = connect(url, namespace).approvals
    denied = approvals.deny(id, by=who(by), roles=roles or (), reason=reason, note=note)
    print_approval(denied, as_json)


@app.command()
def permissions(as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """List the remembered approvals that let calls through."""
    print_permissions(connect(url, namespace).approvals.permissions(), as_json)


@app.command()
def revoke(id: str, by: By = None, url: Url = None, namespace: Namespace = None) -> None:
    """Revoke a remembered approval, so that the next call waits for a person again."""
    connect(url, namespace).approvals.revoke(id, by=who(by))
    print(f"revoked {id}")


@app.command()
def watch(tool: Tools = None, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Print each pending approval, and then new ones as they come. Takes none from a consumer."""
    from toolfleet_broker.client.background import wait_for

    wait_for(_watch(connect(url, namespace).aio, tool or None, as_json))


async def _watch(fleet: "AsyncFleet", tool: list[str] | None, as_json: bool) -> None:
    from contextlib import suppress

    from toolfleet import FleetUnavailable

    after = era = None
    await fleet.approvals.count()  # An unreachable Redis is an error at the start, and is waited out later.
    async for _ in fleet.approvals.changes():
        with suppress(FleetUnavailable):
            if era != (era := await fleet.ledger.server.era()):  # Cursors go back with lost writes.
                after = None
            while page := await fleet.approvals.pending(tool, 200, after):
                after = page[-1].cursor
                for approval in page:
                    print_approval(approval, as_json)


def _whole_history(
    approvals: "Approvals", filters: dict[str, Any], limit: int | None, after: int | None
) -> "Iterator[Approval]":
    left = limit or sys.maxsize
    while left and (page := approvals.history(limit=min(left, _EXPORT_PAGE), after=after, **filters)):
        yield from page
        left, after = left - len(page), page[-1].cursor
