"""Recognises other libraries' values by their attributes, so that none of them is imported."""

import dataclasses
import datetime
import io
import ipaddress
import os
import re
from collections import UserString
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

from pydantic_core import PydanticSerializationError, to_jsonable_python

from toolfleet_registry.execution.rows import column_names, columns_of_row, private_names
from toolfleet_registry.execution.serializers import serialized
from toolfleet_registry.masking import MASK

ROWS_PER_FETCH = 1000

_WRITTEN_BY_PYDANTIC = (datetime.date, datetime.time, datetime.timedelta, re.Pattern, complex)
_WRITTEN_AS_TEXT = (Decimal, UUID, Fraction, UserString, datetime.tzinfo)
_NETWORKS = (ipaddress.IPv4Network, ipaddress.IPv6Network)
_TEXT_ELSEWHERE = {
    ("bson", "ObjectId"),
    ("bson", "Decimal128"),
    ("django", "Promise"),
    ("httpx", "URL"),
    ("numpy", "dtype"),
    ("pandas", "ExtensionDtype"),
    ("pandas", "Interval"),
    ("pandas", "Period"),
    ("yarl", "URL"),
}
"""Packages and classes whose text is their value."""
_NOT_COLLECTIONS = {
    ("django", "HttpResponseBase"),
    ("email", "Message"),
    ("pandas", "GroupBy"),
    ("requests", "Response"),
    ("xml", "Element"),
}
"""They can be iterated, but that gives only their headers or children, or pieces of their bytes."""
_NAMES_OF_MISSING = frozenset({"NAType", "NaTType"})


class NoJsonForm(Exception):
    """A value that JSON can't hold. The message says which."""


class Fields(NamedTuple):
    """An object's names and values, which may be read lazily and may repeat a name."""

    pairs: Iterable[tuple[Any, Any]]


class Items(NamedTuple):
    """An array's values, which may be read lazily and may never end."""

    values: Iterable[Any]


def unwrap(value: Any, most_bytes: int, convert: Callable[[Any], Any]) -> Any:
    """One step towards JSON: `Fields`, `Items` or a simpler value. Serialisers call `convert` for help."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if kind.__name__ in _NAMES_OF_MISSING:
        return None
    if hasattr(kind, "dtype") and hasattr(kind, "ndim") and hasattr(kind, "tolist"):
        if hasattr(kind, "iloc"):
            return _series(value)
        return Items(map(_cell, value)) if hasattr(kind, "isna") else _array(value)
    if isinstance(value, str):
        return str.__str__(value)  # A subclass's own `__str__` may give a label.
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, _WRITTEN_BY_PYDANTIC):
        return to_jsonable_python(value)
    if isinstance(value, _WRITTEN_AS_TEXT + _NETWORKS):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, io.IOBase):
        return _file(value, most_bytes + 1)
    if isinstance(value, type):
        raise NoJsonForm(f"the class {value.__qualname__}")
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
    if classes & _TEXT_ELSEWHERE:
        return str(value)
    if classes & _NOT_COLLECTIONS:
        raise NoJsonForm(f"a value of type {kind.__qualname__}")
    for read in (_orm_object, serialized, _row, _record):
        if (found := read(value, convert)) is not NotImplemented:
            return found
    if (found := _collection(value, most_bytes)) is not NotImplemented:
        return found
    try:
        return to_jsonable_python(value)  # Addresses, and Pydantic's URLs and secrets.
    except PydanticSerializationError:
        raise NoJsonForm(f"a value of type {kind.__qualname__}") from None


def is_unread_queryset(value: Any) -> bool:
    """Whether it is a Django queryset that plain iteration would fetch whole."""
    return hasattr(type(value), "aiterator") and getattr(value, "_result_cache", None) is None


def _file(file: Any, most: int) -> Any:
    """The rest of it. One that was just written, as by `figure.savefig(buffer)`, is read from its start."""
    data = file.read(most)
    if not data and file.writable() and file.seekable():
        file.seek(0)
        return file.read(most)
    return data


def _orm_object(value: Any, convert: Callable[[Any], Any]) -> Any:
    if (names := column_names(value)) is None:
        return NotImplemented
    if hasattr(value.__class__, "to_dict"):
        return value.to_dict()
    # Reading a column loads it again after a commit, which SQLModel's serialiser would not do.
    columns = {name: getattr(value, name) for name in names}
    private = private_names(value, columns)
    if (own := serialized(value, convert)) is not NotImplemented:
        fields = getattr(value.__class__, "model_fields", {})
        private |= {fields[name].serialization_alias for name in private & fields.keys()}
        columns = own
    if not isinstance(columns, dict):
        return columns
    return Fields((name, MASK if name in private else it) for name, it in columns.items())


def _row(value: Any, _: object) -> Any:
    if hasattr(type(value), "url") and hasattr(type(value), "chunks"):  # What Django's FileField holds.
        return value.name or None
    return NotImplemented if (columns := columns_of_row(value)) is None else Fields(columns)


def _record(value: Any, _: object) -> Any:
    if dataclasses.is_dataclass(value):
        return Fields((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    if hasattr(type(value), "__attrs_attrs__"):
        return Fields((field.name, getattr(value, field.name)) for field in value.__attrs_attrs__)
    return vars(value) if isinstance(value, SimpleNamespace) else NotImplemented


def _collection(value: Any, most_bytes: int) -> Any:
    kind = type(value)
    if hasattr(kind, "itertuples"):
        return _data_frame(value)
    if hasattr(kind, "iter_rows") and hasattr(kind, "columns") and hasattr(kind, "schema"):  # Polars.
        return Items(value.iter_rows(named=True))
    if hasattr(kind, "to_pylist"):  # Arrow.
        return value.to_pylist()
    if hasattr(kind, "as_py"):  # One of Arrow's values.
        return value.as_py()
    if isinstance(value, Mapping):
        return Fields(value.items())
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
        return Fields((name, value[name]) for name in value.keys())  # noqa: SIM118
    if is_unread_queryset(value):
        return Items(value.iterator(chunk_size=ROWS_PER_FETCH))
    if hasattr(kind, "to_dict"):  # Iterating a page would give its items without its total.
        return value.to_dict()
    if not isinstance(value, Iterable):
        return NotImplemented
    if all(callable(getattr(value, name, None)) for name in ("read", "writable", "seekable")):
        return _file(value, most_bytes + 1)  # Such as an upload, or a temporary file.
    return Items(value)


def _array(array: Any) -> Any:
    """numpy's arrays and scalars, and what imitates them."""
    if array.ndim:
        return Items(getattr(array, "A", array))  # The rows of a matrix are matrices again.
    code = getattr(array.dtype, "kind", "")
    if names := getattr(array.dtype, "names", None):
        return Fields((name, array[name]) for name in names)
    if (simple := array.tolist()) is None:
        return None
    if code == "M":
        return str(array)  # `tolist` gives nanoseconds as a bare number.
    if code == "m":
        return array.astype("timedelta64[us]").tolist()
    return float(str(array)) if code == "f" else simple  # A float32's 0.1 stays 0.1.


def _series(series: Any) -> Fields | Items:
    cells = map(_cell, series)
    return Items(cells) if _only_counts(series.index) else Fields(zip(series.index, cells, strict=True))


def _data_frame(frame: Any) -> Items:
    if not _only_counts(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    names = list(frame.columns)
    rows = frame.itertuples(index=False, name=None)
    return Items(Fields(zip(names, map(_cell, row), strict=True)) for row in rows)


def _only_counts(index: Any) -> bool:
    """Whether a pandas index is the default one. pandas makes a range of other numbers too, such as years."""
    return hasattr(index, "step") and (index.start, index.step, index.name) == (0, 1, None)


def _cell(value: Any) -> Any:
    """pandas writes a missing value as NaN."""
    return None if isinstance(value, float) and value != value else value
