"""`toolfleet run`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.exits import Exit
from toolfleet.cli.options import TOOLS_HELP, Json, Namespace, Url, connect
from toolfleet.cli.output import print_json
from toolfleet.cli.progress import follow, print_results

if TYPE_CHECKING:
    from collections.abc import Callable

    from toolfleet import Approval, Batch, Fleet, Results


def run(
    file: Annotated[
        str, typer.Argument(help="A JSON list, JSON Lines or a model's response; - for standard input.")
    ],
    tools: Annotated[str | None, typer.Option(help=f"Serve these here, with no set-up: {TOOLS_HELP}")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for each attempt.")] = None,
    retries: Annotated[int | None, typer.Option(help="Extra attempts.")] = None,
    deadline: Annotated[
        float | None, typer.Option(help="Seconds until unfinished calls are cancelled.")
    ] = None,
    wait: Annotated[
        float | None, typer.Option(help="Stop waiting after these seconds; the batch goes on.")
    ] = None,
    approver: Annotated[str | None, typer.Option(help="auto, deny, pause or interactive.")] = None,
    identity: Annotated[str | None, typer.Option(help="Whom the calls act for.")] = None,
    key: Annotated[str | None, typer.Option(help="The same key again gives the first batch.")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Run a batch of tool calls and print the results. Exits 1 unless all are ok."""
    from contextlib import ExitStack, redirect_stdout

    from toolfleet import Fleet
    from toolfleet.cli.call_files import read_call_file

    with ExitStack() as stack:
        fleet = connect(url, namespace)
        # Escapes and indentation can make a file larger than the batch in it.
        calls = read_call_file(file, 4 * fleet.settings.max_batch_bytes)
        if tools:
            from toolfleet_registry.loading import load_tools

            stack.enter_context(redirect_stdout(sys.stderr))  # What tools print must not spoil the output.
            fleet = stack.enter_context(Fleet.local(load_tools(tools)))
        batch = fleet.submit(
            calls,
            timeout=timeout,
            retries=retries,
            deadline=deadline,
            approver=approver,
            identity=identity,
            key=key,
        )
        results = decide_here(fleet, batch, ask_person, wait) if tools else follow(batch, wait)
    assert results is not None
    if as_json:
        print_json(results.to_dicts())
    else:
        print_results(results)
    raise typer.Exit(Exit.OK if all(result.ok for result in results) else Exit.FAILED)


def decide_here(
    fleet: "Fleet", batch: "Batch", decide: "Callable[[Approval], None]", wait: float | None = None
) -> "Results":
    """Follow a batch on a private fleet, whose approvals nobody else can reach."""
    from toolfleet import ApprovalConflict

    while (results := follow(batch, wait, until=lambda status: "awaiting_approval" in status.counts)) is None:
        for approval in fleet.approvals.consume("terminal", timeout=0):
            try:
                decide(approval)
            except ApprovalConflict as conflict:  # It expired, or the deadline passed, during the question.
                print(conflict, file=sys.stderr)
    return results


def ask_person(approval: "Approval") -> None:
    from toolfleet_registry.tools.approvers import ask_on_terminal

    terms = approval.terms
    by = approval.identity if terms.requester and approval.identity else "terminal"
    if terms.needs_others:  # Nobody else can reach a private fleet, so it would wait in vain.
        roles = [group[0] for group in terms.roles]
        approval.deny(by="terminal", roles=roles, reason="it needs approvers that only a shared fleet has.")
    elif not sys.stdin.isatty():
        approval.deny(by=by, reason="there is no terminal to ask on.")
    elif ask_on_terminal(approval.tool, approval.arguments):
        approval.approve(by=by)
    else:
        approval.deny(by=by, reason="it was refused on the terminal.")
