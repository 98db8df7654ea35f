"""Finds what a call did to its copy of the state."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress, count
from operator import is_not
from typing import Any, Literal, NamedTuple, cast

from toolfleet_registry.state.copies import DICTS, LISTS, MERGED, MISSING, OTHER_DICTS, DictCopy, dict_like
from toolfleet_registry.state.objects import attributes, baseline, is_plain

Path = tuple[Any, ...]
"""Keys of dicts, and `[position]` for an item of a list as the batch was given it."""

_Origin = Literal["given", "started", "object"]
"""Of an old value: the given state, a starting value of the call's own, or a part of a plain object."""


class Edit(NamedTuple):
    """One change. `ensure` gives a place its starting value, unless an earlier call has.

    `append` takes a list's new items, and `add` and `discard` a set's.
    """

    action: Literal["set", "remove", "append", "add", "discard", "ensure"]
    path: Path
    value: Any = None
    before: Any = None
    """Where `set` writes a plain object: the one that the call started from, to tell what it changed."""


class StateChanges(NamedTuple):
    """What one call changed. In Redis it is a JSON array, which may end before `edits`."""

    written: dict[str, Any]
    """Top-level keys that were replaced whole."""
    removed: list[str]
    edits: Sequence[Edit] = ()
    """Everything else."""


def find_changes(given: dict[str, Any], state: dict[str, Any]) -> StateChanges | None:
    """How `state` differs from `given`, if at all."""
    written, removed, edits = {}, [], []
    for edit in _dict_edits(given, state, (), "given"):
        if len(edit.path) > 1 or edit.action not in ("set", "remove") or edit.before is not None:
            edits.append(edit)
        elif edit.action == "set":
            written[edit.path[0]] = edit.value
        else:
            removed.append(edit.path[0])
    return StateChanges(written, removed, edits) if written or removed or edits else None


def object_edits(edit: Edit) -> Iterator[Edit]:
    """The edits of single attributes, for an edit that has a `before`."""
    return _dict_edits(attributes(edit.before), attributes(edit.value), edit.path, "object")


def _edits(old: Any, new: Any, path: Path, origin: _Origin) -> Iterator[Edit]:
    if type(old) in DICTS and type(new) in DICTS:
        if type(new) in OTHER_DICTS and type(new) is not type(old):
            yield Edit("ensure", path, dict_like(new, {}))
        yield from _dict_edits(old, new, path, origin)
    elif type(old) is set and type(new) is set:
        changes = Edit("discard", path, old - new), Edit("add", path, new - old)
        yield from (edit for edit in changes if edit.value)
    elif type(old) in LISTS and type(new) in LISTS:
        edits = _list_edits(old, _stored(new), path, "object" if origin == "object" else "given")
        # Positions mean something only in a list that every call was given.
        if edits is None or (origin == "started" and any(edit.path != path for edit in edits)):
            edits = [Edit("set", path, new)]
        yield from edits
    elif old is None and origin == "object" and type(new) in MERGED:
        yield from _started(_emptied(new), new, path)
    elif not _same(old, new):
        yield Edit("set", path, new, baseline(old, new) if is_plain(new) else None)


def _dict_edits(old: dict[Any, Any], new: dict[Any, Any], path: Path, origin: _Origin) -> Iterator[Edit]:
    initial, overwritten = (new.initial, new.overwritten) if isinstance(new, DictCopy) else ({}, set())
    # Only a `DictCopy` of the given state knows which of its new keys were looked for first.
    starts_new_keys = origin != "given" or type(new) is defaultdict
    for key, value in dict.items(new):
        before = dict.get(old, key, MISSING)
        if value is before:
            continue
        here = (*path, key)
        if key in overwritten:
            if not _same(before, value):
                yield Edit("set", here, value)
        elif key in initial and is_plain(value):
            # Unless it has changed since it was stored, the call may have filled it in before that.
            is_known = type(initial[key]) is type(value) and (
                cast(DictCopy, new).assumed[key] is not None or not _same(initial[key], value)
            )
            yield Edit("set", here, value, initial[key] if is_known else baseline(None, value))
        elif key in initial:
            yield from _started(initial[key], value, here)
        elif before is not MISSING:
            yield from _edits(before, value, here, origin)
        elif starts_new_keys and type(value) in MERGED:
            # As after `setdefault(…, {}).setdefault(…, [])`.
            yield from _started(_emptied(value), value, here)
        elif starts_new_keys and is_plain(value):
            yield Edit("set", here, value, baseline(None, value))
        else:
            yield Edit("set", here, value)
    yield from (Edit("remove", (*path, key)) for key in old if not dict.__contains__(new, key))


def _started(initial: Any, value: Any, path: Path) -> list[Edit]:
    edits = list(_edits(initial, value, path, "started"))
    if edits and edits[0].action == "set" and edits[0].path == path:
        return edits
    return [*_ensured(initial, path), *edits]


def _ensured(value: Any, path: Path) -> Iterator[Edit]:
    if type(value) in DICTS:
        yield Edit("ensure", path, _emptied(value))
        for key, item in value.items():
            yield from _ensured(item, (*path, key))
    else:
        yield Edit("ensure", path, value)


def _emptied(value: Any) -> Any:
    if type(value) in DICTS:
        return dict_like(value, {})
    return [] if type(value) in LISTS else set()


def _list_edits(old: list[Any], new: list[Any], path: Path, origin: _Origin) -> list[Edit] | None:
    """None where items were inserted or moved, or all were replaced, which can't be merged."""
    touched = list(compress(count(), map(is_not, old, new)))
    replaced = [position for position in touched if not _is_from(old[position], new[position])]
    if replaced:
        before, after = ([items[position] for position in replaced] for items in (old, new))
        in_place = len(old) == len(new) and not _overlap(before, after)
    else:
        in_place = len(old) <= len(new)
    if not in_place:
        return _removals_and_appends(old, new, path, origin)
    edits = [edit for at in touched for edit in _edits(old[at], new[at], (*path, [at]), origin)]
    return [*edits, Edit("append", path, added)] if (added := new[len(old) :]) else edits


def _removals_and_appends(old: list[Any], new: list[Any], path: Path, origin: _Origin) -> list[Edit] | None:
    edits: list[Edit] = []
    gone, kept = [], 0
    for position, item in enumerate(old):
        if kept < len(new) and _is_from(item, new[kept]):
            if item is not new[kept]:
                edits += _edits(item, new[kept], (*path, [position]), origin)
            kept += 1
        else:
            gone.append(item)
            edits.append(Edit("remove", (*path, [position])))
    added = new[kept:]
    if gone and added and (not kept or _overlap(gone, added)):
        return None
    return [*edits, Edit("append", path, added)] if added else edits


def _is_from(old: Any, new: Any) -> bool:
    """Whether `new` is the item `old`, perhaps changed in place."""
    if isinstance(new, DictCopy):
        return new.source is old
    with suppress(Exception):  # As by an id, or in spite of a cached property.
        if type(old) is type(new) and is_plain(new) and old == new:
            return True
    return _same(old, new)


def _overlap(old: list[Any], new: list[Any]) -> bool:
    """Whether any of the `new` items is one of the `old`, which means that it moved."""
    return bool(old and new) and not set(map(_fingerprint, old)).isdisjoint(map(_fingerprint, new))


def _fingerprint(item: Any) -> Any:
    item = item.source if isinstance(item, DictCopy) else item
    return item if isinstance(item, int) else repr(item)


def _stored(items: list[Any]) -> list[Any]:
    """Its items as they are, without the copying that reading them would cause."""
    return list.copy(items)


def _same(old: Any, new: Any) -> bool:
    """Equal, and of the same types throughout: 1 is not True."""
    if old is new:
        return True
    if type(old) in DICTS and type(new) in DICTS:
        pairs = dict.items(new)
        return len(old) == len(new) and all(_same(dict.get(old, key, MISSING), item) for key, item in pairs)
    if type(old) in LISTS and type(new) in LISTS:
        return len(old) == len(new) and all(map(_same, old, _stored(new)))
    if old is MISSING or type(old) is not type(new):
        return False
    equals: object = type(old).__eq__
    # Without an equality of its own, it would never equal the copy that a call made by reading it.
    if equals is not object.__eq__:
        with suppress(Exception):  # As by numpy's arrays, in the state of a batch that runs in process.
            # An object's own equality may leave attributes out.
            return bool(old == new) and (not is_plain(old) or _same(attributes(old), attributes(new)))
    with suppress(Exception):
        return pickle.dumps(old) == pickle.dumps(new)
    return False
