"""`toolfleet token`."""

import sys
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar, cast

import typer

from toolfleet.cli.exits import Exit
from toolfleet.cli.options import Json, Namespace, Url, connect
from toolfleet.cli.output import console, duration, print_json, table

if TYPE_CHECKING:
    from toolfleet_broker.client.tokens import Scope, Tokens

R = TypeVar("R")

app = typer.Typer(name="token", help="Make, list and revoke the gateway's tokens.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who holds it. Decisions are recorded under this name.")],
    scope: Annotated[
        list[str] | None,
        typer.Option(
            help="What it may do: submit, approve, operate or metrics. Repeat it for several. "
            "With --role or --delegate it can be left out, and is approve."
        ),
    ] = None,
    role: Annotated[
        list[str] | None, typer.Option(help="A role that it decides with. Repeat it for several.")
    ] = None,
    delegate: Annotated[
        bool, typer.Option("--delegate", help="Let a bot or a backend say who decided, and their roles.")
    ] = False,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Print a new token. Only its hash is kept, so it can't be shown again."""
    if not (scope or role or delegate):
        raise ValueError("say what the token may do, with --scope submit, approve, operate or metrics")
    scopes, roles = cast("list[Scope]", scope or ["approve"]), role or []
    secret = _ask(url, namespace, lambda tokens: tokens.create(name, scopes, roles, delegate))
    if secret is None:
        _stop(f"there is already a token named {name!r}; revoke it, or choose another name", Exit.CONFLICT)
    if as_json:
        about = {"name": name, "scope": scopes[0], "scopes": scopes, "roles": roles, "delegate": delegate}
        print_json({**about, "token": secret})
    else:
        print(secret)


@app.command("list")
def list_tokens(as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """List the tokens' names, scopes and roles."""
    import msgspec

    found = _ask(url, namespace, lambda tokens: tokens.all())
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        rows = [
            (
                token.name,
                ", ".join(token.scopes),
                ", ".join(token.roles),
                "yes" if token.delegate else "",
                duration(time.time() - token.created_at),
            )
            for token in found
        ]
        console().print(table(("name", "scopes", "roles", "delegate", "age"), rows))


@app.command()
def revoke(name: str, url: Url = None, namespace: Namespace = None) -> None:
    """Revoke a token, and end its open requests. Its batches run on."""
    if not _ask(url, namespace, lambda tokens: tokens.revoke(name)):
        _stop(f"there is no token named {name!r}", Exit.NOT_FOUND)
    print(f"revoked {name}")


def _ask(url: str | None, namespace: str | None, work: "Callable[[Tokens], Coroutine[Any, Any, R]]") -> R:
    from toolfleet_broker.client.background import wait_for
    from toolfleet_broker.client.tokens import Tokens

    return wait_for(work(Tokens(connect(url, namespace).settings)))


def _stop(message: str, code: Exit) -> NoReturn:
    print("toolfleet:", message, file=sys.stderr)
    raise typer.Exit(code)
