"""Merges the changes of a batch's calls, which all started from the same state."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, starmap
from typing import Any

from pydantic_core import to_jsonable_python

from toolfleet_registry.state.changes import Edit, StateChanges, object_edits
from toolfleet_registry.state.copies import MISSING, OTHER_DICTS, dict_like
from toolfleet_registry.state.objects import attributes, baseline, set_attributes

_Rebuilt = dict[int, tuple[Any, Any]]
"""Within an object, which may refer to itself: by the id of each `before`, that and its merged object."""


def apply_changes(state: dict[str, Any], *changes: Sequence[Any]) -> None:
    """Merge all of a batch's `StateChanges`, or their JSON arrays, into `state`, in call order.

    Only `state` itself is changed. The values in it, which others may hold too, are replaced by copies.
    """
    edits: dict[str, list[Edit]] = defaultdict(list)
    for each in changes:
        written, removed, others = StateChanges(*each)
        for key, value in written.items():
            edits[key].append(Edit("set", (key,), value))
        for key in removed:
            edits[key].append(Edit("remove", (key,)))
        for edit in starmap(Edit, others):
            edits[edit.path[0]].append(edit)
    for key, its_edits in edits.items():
        original = state.get(key, MISSING)
        if (value := _merged(original, original, its_edits, 1, None)) is MISSING:
            state.pop(key, None)
        else:
            state[key] = value


def _merged(original: Any, value: Any, edits: list[Edit], depth: int, rebuilt: _Rebuilt | None) -> Any:
    """One place after its edits. `value` is what it holds now, and `original` what the batch was given."""
    first = edits[0]
    if first.before is not None and len(first.path) == depth:
        if rebuilt and id(first.before) in rebuilt:
            return rebuilt[id(first.before)][1]
        if len(edits) == 1 and value is original:
            return first.value
    place = _Place(original, value, depth, rebuilt)
    for edit in edits:
        place.apply(edit)
    return place.finish()


class _Place:
    def __init__(self, original: Any, value: Any, depth: int, rebuilt: _Rebuilt | None) -> None:
        self._original = original
        self._depth = depth
        self._rebuilt = rebuilt
        self._start_from(value)

    def _start_from(self, value: Any) -> None:
        self._value: Any = value
        self._within: dict[Any, list[Edit]] = defaultdict(list)
        self._appended: list[Any] = []
        self._objects: list[Edit] = []
        """The edits that wrote an object here, whose attributes `_value` then is."""

    def apply(self, edit: Edit) -> None:
        if len(edit.path) > self._depth:
            self._read_as_json()
            self._apply_within(edit)
        elif edit.before is not None:
            self._change_object(edit)
        elif edit.action == "append":
            self._read_as_json()
            if not isinstance(self._value, list):
                self._start_from([])
            self._appended += edit.value
        elif edit.action in ("add", "discard"):
            self._change_set(edit)
        elif edit.action == "ensure":
            self._ensure(edit.value)
        else:
            self._start_from(edit.value if edit.action == "set" else MISSING)

    def _read_as_json(self) -> None:
        """A fleet's calls edit the JSON of what the caller holds as an object, a tuple or a set."""
        if self._value is self._original and not isinstance(self._value, dict | list):
            self._original = self._value = to_jsonable_python(self._value, serialize_unknown=True)

    def _change_object(self, edit: Edit) -> None:
        if not self._objects:
            held, start = self.finish(), None
            if held is not self._original and held is not None:  # An earlier call has written here.
                start = baseline(held, edit.value)
            self._original = attributes(edit.before)
            self._start_from(self._original if start is None else attributes(start))
        self._objects.append(edit)
        for each in object_edits(edit):
            self._apply_within(each)

    def _apply_within(self, edit: Edit) -> None:
        # If an earlier call replaced or removed what this one edits, the later call wins.
        step, original = edit.path[self._depth], self._original
        if not isinstance(step, list):
            if not isinstance(self._value, dict):
                self._start_from(original if isinstance(original, dict) else {})
            self._within[step].append(edit)
        elif isinstance(original, list) and step[0] < len(original):
            if self._value is not original:
                self._start_from(original)
            self._within[step[0]].append(edit)

    def _change_set(self, edit: Edit) -> None:
        if isinstance(edit.value, set):
            held = self._value if isinstance(self._value, set) else set()
            self._start_from(held | edit.value if edit.action == "add" else held - edit.value)
        else:  # In JSON a set is a list, whose items may be lists too. A call's own set can only gain items.
            listed = self.finish() if isinstance(self._value, list) else []
            self._start_from(list({repr(item): item for item in (*listed, *edit.value)}.values()))

    def _ensure(self, initial: Any) -> None:
        kind: type[Any] = next((kind for kind in (dict, list, set) if isinstance(initial, kind)), object)
        if self._value is MISSING or not isinstance(self._value, kind):
            self._start_from(initial)
        elif kind is list and list(islice(chain(self._value, self._appended), len(initial))) != initial:
            self._appended += initial
        elif type(initial) in OTHER_DICTS:
            self._value = dict_like(initial, self._value)

    def finish(self) -> Any:
        if not self._objects or isinstance(self._objects[-1].value, dict):
            return self._with_edits(self._rebuilt)
        merged, rebuilt = copy.copy(self._objects[-1].value), self._rebuilt or {}
        rebuilt.update({id(edit.before): (edit.before, merged) for edit in self._objects})
        set_attributes(merged, self._with_edits(rebuilt))
        return merged

    def _with_edits(self, rebuilt: _Rebuilt | None) -> Any:
        value, depth = self._value, self._depth + 1
        if not (self._within or self._appended):
            return value
        if isinstance(value, list):
            items = list(value)
            for position, edits in self._within.items():
                items[position] = _merged(items[position], items[position], edits, depth, rebuilt)
            return [item for item in items if item is not MISSING] + self._appended
        originals = self._original if isinstance(self._original, dict) else {}
        fields = dict(value)
        for key, edits in self._within.items():
            fields[key] = _merged(
                originals.get(key, MISSING), fields.get(key, MISSING), edits, depth, rebuilt
            )
        return dict_like(value, {key: item for key, item in fields.items() if item is not MISSING})
