"""The `toolfleet` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys

import typer

from toolfleet.cli import (
    approvals,
    batch,
    calls,
    demo,
    mcp,
    operating,
    run,
    serve,
    status,
    token,
    tools,
    worker,
)
from toolfleet.cli.exits import exit_code_for

app = typer.Typer(
    help="A worker fleet that executes the tool calls of LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    worker.worker,
    serve.serve,
    mcp.mcp,
    run.run,
    tools.tools,
    status.status,
    status.ping,
    status.doctor,
    operating.pause,
    operating.resume,
    operating.erase,
    operating.prune,
    operating.events,
    operating.actions,
):
    app.command()(command)
for group in (approvals.app, batch.app, calls.app, token.app):
    app.add_typer(group)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # By then the calls have run, so a character that the locale lacks must not cost their results.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="toolfleet")
    except Exception as error:
        if (code := exit_code_for(error)) is None:
            raise
        from toolfleet_registry.terminal import printable

        print("toolfleet:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(code)
