"""Validated arguments as a person is shown them: every value that will run, with the secrets marked.

A model's own serialization won't do, since it can leave a field out or write it as something else.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

import msgspec

from toolfleet_registry.execution.rendering import to_wire
from toolfleet_registry.tools.records import declared_fields, held_values, name_in_call
from toolfleet_registry.tools.verdicts import Paused

MASK = "**********"
"""As Pydantic writes a secret."""

Path = tuple[str | int, ...]


class Shown(NamedTuple):
    arguments: dict[str, Any]
    """Made of JSON's own types, with the secrets' values."""
    secrets: Sequence[Path]

    def masked(self) -> dict[str, Any]:
        return replace_at(self.arguments, dict.fromkeys(self.secrets, MASK))

    def secret_values(self) -> dict[Path, Any]:
        return values_at(self.arguments, self.secrets)


class Review(msgspec.Struct):
    """What people are asked to decide."""

    digest: str
    arguments: dict[str, Any]
    secrets: list[Path]
    paused: Paused
    paused_by_batch: bool

    @property
    def shown(self) -> Shown:
        return Shown(self.arguments, self.secrets)


def show(arguments: Mapping[str, Any]) -> Shown:
    secrets: list[Path] = []
    return Shown(_plain(arguments, (), secrets), secrets)


def values_at(arguments: dict[str, Any], paths: Iterable[Path]) -> dict[Path, Any]:
    """The value at each path that the arguments have."""
    found = {}
    for path in paths:
        value: Any = arguments
        try:
            for part in path:
                value = value[part]
        except (LookupError, TypeError):
            continue
        found[path] = value
    return found


def replace_at(arguments: dict[str, Any], values: Mapping[Path, Any]) -> dict[str, Any]:
    """The arguments with other values at these paths. Those that were given stay as they are."""

    def copy(value: Any, path: Path) -> Any:
        if path in values:
            return values[path]
        if isinstance(value, dict):
            return {key: copy(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [copy(item, (*path, index)) for index, item in enumerate(value)]
        return value

    return dict(copy(arguments, ())) if values else arguments


def _plain(value: Any, path: Path, secrets: list[Path]) -> Any:
    if value is None or type(value) in (bool, int) or (type(value) is float and isfinite(value)):
        return value
    if hasattr(value, "get_secret_value"):
        secrets.append(path)
        return _plain(value.get_secret_value(), path, [])
    if getattr(value, "__pydantic_root_model__", False):
        return _plain(value.root, path, secrets)
    if (held := held_values(value)) is not None:
        fields = declared_fields(value) or {}
        # By these names, so that what is shown can be sent back as an edit.
        own = {name_in_call(name, fields.get(name)): item for name, item in held.items()}
        # An extra member must not cover the field of the same name.
        extra = getattr(value, "model_extra", None) or {}
        value = own | {f"{name} (extra)" if name in own else name: item for name, item in extra.items()}
    if isinstance(value, Mapping):
        named = ((_key_text(key), item) for key, item in value.items())
        return {name: _plain(item, (*path, name), secrets) for name, item in named}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=lambda item: to_wire(_plain(item, (), [])))
    if isinstance(value, list | tuple | deque):
        return [_plain(item, (*path, index), secrets) for index, item in enumerate(value)]
    return msgspec.json.decode(to_wire(value))


def _key_text(key: Any) -> str:
    plain = _plain(key, (), [])
    return plain if isinstance(plain, str) else to_wire(plain).decode()
