"""The keywords that hold no schema, and which of their values a provider accepts."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

Schema = dict[str, Any]


@lru_cache(maxsize=1024)
def compiles(pattern: str) -> bool:
    """OpenAI refuses a pattern that Python's `re` does, such as one with `\\p{L}`."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _is(*types: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in types


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


VALUES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("title", "description", "format", "contentEncoding", "contentMediaType"), _is(str)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is(int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
    **dict.fromkeys(("minProperties", "maxProperties", "minContains", "maxContains"), _is_count),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), _is(bool)),
    **dict.fromkeys(("default", "const"), lambda value: True),
    "type": bool,
    "examples": _is(list),
    "enum": lambda value: isinstance(value, list) and bool(value),
    "multipleOf": lambda value: type(value) in (int, float) and value > 0,
    "pattern": lambda value: isinstance(value, str) and compiles(value),
    "required": _is_names,
    "dependentRequired": lambda value: isinstance(value, dict) and all(map(_is_names, value.values())),
}
"""The keywords that hold no schema, each with the test that its value must pass."""


def types_of(schema: Schema) -> list[Any]:
    given = schema.get("type") or []
    return given if isinstance(given, list) else [given]
