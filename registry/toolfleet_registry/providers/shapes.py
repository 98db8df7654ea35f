"""The records in which a provider's module says how its calls and replies look."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

Fields = Mapping[str, Any]
"""A dict, or the attributes of an SDK's object."""


class CallShape(msgspec.Struct, frozen=True, kw_only=True):
    """One form of a call."""

    type: str | None = None
    """The `type` that marks it. Without one, it is known by `under`."""
    under: str | None = None
    """The field that holds the name and the arguments, if they are not at the top."""
    ids: tuple[str, ...] = ("call_id", "id")
    """Where the id may be, best first."""
    namespace: str | None = None
    """The field that names the tool's group. The tool is then `group.name`."""
    free_text: bool = False
    """Whether the model may write any text, and not only a JSON object."""
    buffers: tuple[str, ...] = ()
    """Where a stream may have left the arguments' text, beside the object that it guessed from it."""
    server_type: str | None = None
    """The `type` inside `under` which says that the provider runs the call itself."""
    problem: Callable[[Fields], str | None] | None = None
    """Finds the provider's own word that the call is unfit to run."""
    kind: Callable[[Fields], str] | None = None
    """Finds what the reply needs to know of the call, beside its id and name."""


class ReplyShape(msgspec.Struct, frozen=True, kw_only=True):
    """Where a provider's reply keeps its calls, and how it says that they are not whole."""

    holders: tuple[str, ...] = ()
    """The fields that lead from a response down to its list of items."""
    alternatives: tuple[str, ...] = ()
    """Holders of several answers to one request. Only the first answer is read."""
    marks: tuple[str, ...] = ()
    """Other fields by which a reply without calls is known."""
    other_parts: tuple[str, ...] = ()
    """The fields that mark an item which has no `type`, and is not a call."""
    stop_fields: tuple[str, ...] = ()
    finished: tuple[str, ...] = ()
    """Stop reasons, in lower case, after which every call is whole."""
    cut_off: tuple[str, ...] = ()
    """Stop reasons, in lower case, after which the last item may be unfinished."""
    withdrawn: tuple[str, ...] = ()
    """Stop reasons, in lower case, after which no call may run."""
    guesses: tuple[Callable[[Fields], bool], ...] = ()
    """Tests for a reply that owes a stop reason, and may have made an object of unfinished JSON."""
    streams_text: tuple[Callable[[Fields], bool], ...] = ()
    """Tests for a reply that owes a stop reason, and keeps the arguments as the text that has come so far."""
    fillers: tuple[Callable[[Fields], bool], ...] = ()
    """Tests for an item after a call which does not show that the call was finished."""
    bare_problems: tuple[Callable[[Fields], str | None], ...] = ()
    """As `CallShape.problem`, for a call that the SDK took out of its item, and so looks like a plain one."""


def cut_off(reason: str) -> str:
    """What the model is told of a call that it may not have finished."""
    return f"the call may have been cut off ({reason}), so it was not run; send it again, whole"


def field(source: Any, name: str) -> Any:
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
