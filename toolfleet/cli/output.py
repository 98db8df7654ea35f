"""Tables and JSON in which a stranger's text stays text."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from toolfleet_registry.terminal import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

_COLOURS = {"ok": "green", "approved": "green", "running": "cyan", "queued": "dim"}
_COLOURS |= dict.fromkeys(("awaiting_approval", "pending", "retrying", "warning", "auth_required"), "yellow")


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    plain = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not plain.is_terminal:
        plain.width = 200
    return plain


def print_json(value: Any) -> None:
    """One line. Escaping all but ASCII keeps it safe on a terminal too."""
    print(json.dumps(value), flush=True)


def state(name: str) -> "Text":
    """A call's or an approval's state, in its colour."""
    from rich.text import Text

    return Text(name, _COLOURS.get(name, "red"))


def brief(text: str, most: int = 200) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(
            *(c if isinstance(c, Text) else Text(printable("" if c is None else str(c))) for c in row)
        )
    return grid
