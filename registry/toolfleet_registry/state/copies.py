"""A call's own copy of the state, made a level at a time as the call reads it.

Each copy holds all of its source's entries from the start, since encoders written in C read a dict or a
list directly. An entry that could be changed in place is replaced by its own copy before it is handed out.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Final, SupportsIndex

from toolfleet_registry.state.objects import is_plain

MISSING: Final[Any] = object()

OTHER_DICTS: Final = (defaultdict, Counter)
"""They are merged as dicts are, and keep their types."""

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})
_LONG_LIST = 100


def own_copy(value: Any) -> Any:
    """A value that can be changed without changing `value`."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict or kind is DictCopy:
        return DictCopy.of(value)
    if kind is list or kind is ListCopy:
        if _IMMUTABLE.issuperset(map(type, value)):
            return list(value)
        if len(value) > _LONG_LIST:
            return ListCopy.of(value)
        return [DictCopy.of(item) if type(item) is dict else copy.deepcopy(item) for item in value]
    return copy.deepcopy(value)


def _after_copying_all(method: Callable[..., Any]) -> Any:
    def copy_all_first(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.copy_all()
        return method(self, *args, **kwargs)

    return copy_all_first


class DictCopy(dict[Any, Any]):
    """A dict that copies values on first use, and remembers how each key came to be written."""

    __slots__ = ("assumed", "initial", "overwritten", "source")

    source: dict[Any, Any]
    assumed: dict[Any, Any]
    """Keys that were looked up, each with the default that stood in if it was absent."""
    initial: dict[Any, Any]
    """New keys that were looked up before they were written, each with the value it started from."""
    overwritten: set[Any]
    """Keys that were written without a look at them."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.source, self.assumed, self.initial, self.overwritten = {}, {}, {}, set()

    @classmethod
    def of(cls, source: dict[Any, Any]) -> "DictCopy":
        made = cls(source)
        made.source = source
        return made

    def __getitem__(self, key: Any) -> Any:
        self.assumed.setdefault(key, None)
        return self._own(key)

    def __contains__(self, key: Any) -> bool:
        self.assumed.setdefault(key, None)
        return super().__contains__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self.assumed:
            self.overwritten.add(key)
        elif (
            self.source.get(key) is None
            and key not in self.initial
            and (type(value) in MERGED or is_plain(value))
        ):
            default = self.assumed[key]
            self.initial[key] = snapshot(value) if default is None else default
        super().__setitem__(key, value)

    def get(self, key: Any, default: Any = None, /) -> Any:
        if key in self:
            return self[key]
        self.assumed[key] = snapshot(default)
        return default

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self.assumed[key] = snapshot(default)
            self[key] = default
        return self[key]

    def pop(self, key: Any, /, *default: Any) -> Any:
        if key in self:
            self._own(key)
        return super().pop(key, *default)

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __ior__(self, other: Any) -> "DictCopy":  # type: ignore[misc]
        self.update(other)
        return self

    def __iter__(self) -> Iterator[Any]:
        # With this overridden, `dict(state)` and `**state` go through `__getitem__`.
        return super().__iter__()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return dict, (), None, None, iter(self.items())

    def copy_all(self) -> None:
        for key in self:
            self[key]

    def _own(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if type(value) not in _IMMUTABLE and value is self.source.get(key):
            super().__setitem__(key, value := own_copy(value))
        return value

    items = _after_copying_all(dict.items)
    values = _after_copying_all(dict.values)
    popitem = _after_copying_all(dict.popitem)


class ListCopy(list[Any]):
    """A long list that copies items on first use. Whatever may move them copies them all first."""

    __slots__ = ("_source",)

    def __init__(self, /, *args: Any) -> None:
        super().__init__(*args)
        self._source: list[Any] = []

    @classmethod
    def of(cls, source: list[Any]) -> "ListCopy":
        made = cls(source)
        made._source = source
        return made

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        item = super().__getitem__(index)
        position = range(len(self))[index]
        if position < len(self._source) and item is self._source[position]:
            super().__setitem__(position, item := own_copy(item))
        return item

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):
            yield self[position]
            position += 1

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + list(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return list, (), None, iter(self)

    def copy_all(self) -> None:
        for position in range(len(self._source)):
            self[position]
        self._source = []


for _name in (
    *("__add__", "__delitem__", "__imul__", "__mul__", "__reversed__", "__rmul__", "__setitem__"),
    *("clear", "copy", "insert", "pop", "remove", "reverse", "sort"),
):
    setattr(ListCopy, _name, _after_copying_all(getattr(list, _name)))


DICTS: Final = (dict, DictCopy, *OTHER_DICTS)
LISTS: Final = (list, ListCopy)
MERGED: Final = (*DICTS, *LISTS, set)
"""A change within any other value, unless that is a plain object, replaces that value whole."""


def dict_like(model: Any, entries: dict[Any, Any]) -> dict[Any, Any]:
    """The entries, in a dict of the model's kind."""
    if type(model) is defaultdict:
        return defaultdict(model.default_factory, entries)
    return Counter(entries) if type(model) is Counter else entries


def snapshot(value: Any, depth: int = 32) -> Any:
    """Its dicts, lists and plain objects as they are now, as a value that a call starts from.

    A set starts empty, since adding its items again is harmless.
    Any other value is shared, since not all can be copied.
    """
    if depth and type(value) in DICTS:
        return dict_like(value, {key: snapshot(item, depth - 1) for key, item in value.items()})
    if depth and type(value) in LISTS:
        return [snapshot(item, depth - 1) for item in value]
    if is_plain(value):
        with suppress(Exception):
            return copy.deepcopy(value)
    return set() if type(value) is set else value
