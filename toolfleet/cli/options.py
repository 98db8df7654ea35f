"""Options that many commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from toolfleet.fleet import Fleet

Url = Annotated[
    str | None, typer.Option(help="Redis. [env: TOOLFLEET_URL; default: redis://localhost:6379/0]")
]
Namespace = Annotated[str | None, typer.Option(help="[env: TOOLFLEET_NAMESPACE; default: toolfleet]")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for a pipe.")]
TOOLS_HELP = "module:registry, a .py file, a tools.yaml or an mcp.json."


def connect(url: str | None, namespace: str | None) -> "Fleet":
    from toolfleet.fleet import Fleet

    return Fleet(url, namespace=namespace)
