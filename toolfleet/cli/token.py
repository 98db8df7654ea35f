"""`toolfleet token`."""

import sys
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, TypeVar

import typer

from toolfleet.cli.exits import Exit
from toolfleet.cli.options import Json, Namespace, Url, connect
from toolfleet.cli.output import console, duration, print_json, table

if TYPE_CHECKING:
    from toolfleet_broker.client.tokens import Tokens

R = TypeVar("R")

app = typer.Typer(name="token", help="Make, list and revoke the gateway's tokens.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who holds it. Decisions are recorded under this name.")],
    scope: Annotated[Literal["submit", "approve", "metrics"], typer.Option(help="What it may do.")],
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Print a new token. Only its hash is kept, so it can't be shown again."""
    secret = _ask(url, namespace, lambda tokens: tokens.create(name, scope))
    if secret is None:
        _stop(f"there is already a token named {name!r}; revoke it, or choose another name", Exit.CONFLICT)
    if as_json:
        print_json({"name": name, "scope": scope, "token": secret})
    else:
        print(secret)


@app.command("list")
def list_tokens(as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """List the tokens' names and scopes."""
    import msgspec

    found = _ask(url, namespace, lambda tokens: tokens.all())
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        rows = [(token.name, token.scope, duration(time.time() - token.created_at)) for token in found]
        console().print(table(("name", "scope", "age"), rows))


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
