"""A call's changes to the state, as the JSON that Redis keeps."""

from contextlib import suppress
from typing import Any

import msgspec

from toolfleet_registry.context import RunContext
from toolfleet_registry.execution.materializing import MAX_DEPTH, materialize
from toolfleet_registry.execution.outcomes import Outcome, unusable
from toolfleet_registry.execution.rendering import Materialized, render
from toolfleet_registry.state.changes import Edit, StateChanges

NO_CHANGES = b"null"


class _Unstorable(Exception):
    """The message completes the words "what it wrote to the state"."""


def encode_changes(outcome: Outcome, ctx: RunContext) -> tuple[Outcome, bytes]:
    """The outcome and its changes as masked JSON, or an error if a client could not read them back."""
    if not outcome.changes:
        return outcome, NO_CHANGES
    try:
        return outcome, _encoded(StateChanges(*outcome.changes), ctx)
    except _Unstorable as problem:
        return unusable(f"what it wrote to the state {problem}", ctx), NO_CHANGES


def _encoded(changes: StateChanges, ctx: RunContext) -> bytes:
    # Only names and values are masked: a short secret could also occur in an action or a position.
    edits = changes.edits
    keys = [dict.fromkeys([step]) for edit in edits for step in edit.path if not isinstance(step, list)]
    written, removed, values, keys = _checked(
        [changes.written, changes.removed, [edit.value for edit in edits], keys], ctx
    )
    names = (name for key in keys for name in key)
    stored = [
        [
            edit.action,
            [step if isinstance(step, list) else next(names) for step in edit.path],
            value,
            *_before(edit, value, ctx),
        ]
        for edit, value in zip(edits, values, strict=True)
    ]
    if any(len(edit.path) > MAX_DEPTH for edit in edits):
        raise _Unstorable(f"is over {MAX_DEPTH} levels deep")
    return msgspec.json.encode([written, removed, stored] if stored else [written, removed])


def _before(edit: Edit, value: Any, ctx: RunContext) -> list[Any]:
    """The last field of a stored `Edit`, which only an object whose JSON has fields can use."""
    if edit.before is not None and isinstance(value, dict):
        with suppress(_Unstorable):
            return [before for before in _checked([edit.before], ctx) if isinstance(before, dict)]
    return []


def _checked(value: Any, ctx: RunContext) -> Any:
    """`value` as a client will read it."""
    limit = ctx.max_result_bytes
    data = materialize(value, limit)
    if isinstance(data, Materialized) and (data.problem or data.media):
        raise _Unstorable(data.problem or "holds an Image or a File")
    rendered = render(data, ctx.secrets, limit)
    if rendered.truncated:
        raise _Unstorable(f"is not JSON of up to {limit} bytes")
    try:
        return msgspec.json.decode(rendered.value)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _Unstorable(f"is not JSON that can be read back ({error})") from None
