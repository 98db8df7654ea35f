"""Finds out whether a user's `before` or `wrap` validator reads a field that its model does not know.

Only trying can tell, so this costs something only for a call that has such a field.
"""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec
from pydantic_core import SchemaValidator, ValidationError

from toolfleet_registry.tools.conversion import Path
from toolfleet_registry.tools.schema_parts import subschemas

CAN_TELL = "extra" in inspect.signature(SchemaValidator.validate_python).parameters
"""From Pydantic 2.12, one validation can be told to report the fields that its models do not know."""

_READS_FIRST = ("function-before", "function-wrap")
_MAY_HAVE_FIELDS = ("model-fields", "dataclass-args", "definition-ref")
_MOST_TRIED = 20


class _WatchedName(str):
    """A key that notices being looked up or taken apart, also in a copy of its dict."""

    was_read = False
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if is_equal := str.__eq__(self, other) is True:
            self.was_read = True
        return is_equal

    def __getattribute__(self, name: str) -> Any:
        if name != "was_read":
            self.was_read = True
        return super().__getattribute__(name)


class EarlyReaders:
    """The validators of a schema that get the JSON before a model does."""

    def __init__(self, core_schema: Any) -> None:
        self._schema = core_schema
        behind = (
            inner for part in subschemas(core_schema) if _reads_first(part) for inner in subschemas(part)
        )
        self._exist = any(part.get("type") in _MAY_HAVE_FIELDS for part in behind)

    def unread(self, paths: Iterable[Path], given: Any) -> list[Path]:
        """Of the fields that no model knows, those that certainly no validator read."""
        if not self._exist:
            return list(paths)
        first_of_kind: dict[Path, Path] = {}  # The items of a list are read alike.
        for path in paths:
            first_of_kind.setdefault(tuple(step for step in path if type(step) is str), path)
        unread = []
        for path in islice(first_of_kind.values(), _MOST_TRIED if CAN_TELL else 0):
            with suppress(Exception):  # A validator that fails without the field needs it.
                if self._is_passed_on(path, given) and self._changes_nothing(path, given):
                    unread.append(path)
        return unread

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self._schema)

    def _is_passed_on(self, path: Path, given: Any) -> bool:
        arguments, name = _copy(given), _WatchedName(path[-1])
        holder = _holder(arguments, path)
        holder[name] = holder.pop(path[-1])
        try:
            self._validator.validate_python(arguments, extra="forbid")
        except ValidationError as error:
            unknown = {it["loc"][-1] for it in error.errors() if it["type"] == "extra_forbidden"}
            return path[-1] in unknown and not name.was_read
        return False

    def _changes_nothing(self, path: Path, given: Any) -> bool:
        """A validator may also go through all fields, and name none."""
        without = _copy(given)
        del _holder(without, path)[path[-1]]
        # Only this argument is compared, since another may have a random default.
        one, other = (
            dict(self._validator.validate_python(each))[path[0]] for each in (_copy(given), without)
        )
        return bool(one == other)


def _reads_first(part: dict[str, Any]) -> bool:
    if part.get("type") not in _READS_FIRST or not isinstance(part.get("function"), dict):
        return False
    function = part["function"]["function"]
    return not getattr(getattr(function, "func", function), "__module__", "").startswith("pydantic.")


def _copy(given: Any) -> Any:
    """Validators often change what they get."""
    return msgspec.json.decode(msgspec.json.encode(given))


def _holder(arguments: Any, path: Path) -> Any:
    for step in path[:-1]:
        arguments = arguments[step]
    return arguments
