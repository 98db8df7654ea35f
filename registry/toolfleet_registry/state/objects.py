"""Takes an object in the state apart into its attributes, so that writes to different ones can be merged."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import msgspec

_OWN_COPYING = ("__copy__", "__deepcopy__", "__del__", "__getstate__", "__reduce__", "__reduce_ex__")


def is_plain(value: object) -> bool:
    """Whether it is an object that consists of its attributes, each of which can change by itself."""
    kind: type = type(value)
    return _is_plain_class(kind)


@lru_cache(1024)
def _is_plain_class(kind: Any) -> bool:
    if _is_model(kind) or issubclass(kind, msgspec.Struct | SimpleNamespace):
        return True
    if kind.__new__ is not object.__new__ or kind is object:
        return False
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__"):
        return True
    # A class with a hash of its own stands for one value, as a UUID does.
    return all(
        getattr(kind, name, None) in (None, getattr(object, name, None))
        for name in ("__hash__", *_OWN_COPYING)
    )


def _is_model(kind: type) -> bool:
    """Whether it is Pydantic's, which a producer does not import."""
    return hasattr(kind, "__pydantic_fields_set__")


@lru_cache(1024)
def _slots(kind: type) -> dict[str, MemberDescriptorType]:
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    }


def attributes(value: Any) -> dict[str, Any]:
    """As they are stored, past any property or validator. In JSON an object is this dict already."""
    if isinstance(value, dict):
        return value
    found = dict(getattr(value, "__dict__", {}))
    for name, slot in _slots(value.__class__).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def set_attributes(value: Any, wanted: dict[str, Any]) -> None:
    slots = _slots(value.__class__)
    for name in wanted.keys() & slots.keys():
        slots[name].__set__(value, wanted[name])
    if hasattr(value, "__dict__"):
        vars(value).clear()
        vars(value).update({name: item for name, item in wanted.items() if name not in slots})


def baseline(old: Any, new: Any) -> Any:
    """The object that a call started from, where it left the plain object `new` in the place of `old`.

    None if that is unknown.
    """
    if type(old) is type(new):
        return old
    with suppress(Exception):  # Each runs the class's own code.
        if old is None:
            set_attributes(blank := copy.copy(new), attributes(new) | dict(_defaults(new)))
            return blank
        if isinstance(old, dict):  # As when a call reads a model from a fleet's JSON, and writes it back.
            if isinstance(new, msgspec.Struct):
                return msgspec.convert(copy.deepcopy(old), type(new))
            from pydantic import TypeAdapter

            return TypeAdapter(type(new)).validate_python(copy.deepcopy(old))
    return None


def _defaults(value: Any) -> Iterator[tuple[str, Any]]:
    """Those that the class declares, apart from what a factory makes up, such as an id."""
    fields: dict[str, Any] = {}
    if _is_model(type(value)):
        fields = {name: field for name, field in type(value).model_fields.items() if not field.is_required()}
    elif isinstance(value, msgspec.Struct):
        fields = {field.name: field for field in msgspec.structs.fields(value) if not field.required}
    elif dataclasses.is_dataclass(value):
        fields = {field.name: field for field in dataclasses.fields(value)}
    for name, field in fields.items():
        if field.default_factory in (dict, list, set):
            yield name, field.default_factory()
        elif not callable(field.default_factory) and field.default is not dataclasses.MISSING:
            yield name, copy.deepcopy(field.default)
