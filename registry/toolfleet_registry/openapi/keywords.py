"""The JSON Schema 2020-12 keywords that hold no schema. One with an illegal value is dropped."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from toolfleet_registry.execution.rendering import portable, to_wire
from toolfleet_registry.openapi.document import log
from toolfleet_registry.tools.schema_parts import accepts

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value)) and len(set(value)) == len(value)


@lru_cache(maxsize=4096)
def is_pattern(text: str) -> bool:
    """Whether the validator can compile it. Documents hold patterns of other dialects too."""
    return accepts({"pattern": text}, "") is not None


_LEGAL: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("title", "description", "format", "contentMediaType", "contentEncoding"), _is_text),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
    **dict.fromkeys(("minProperties", "maxProperties", "minContains", "maxContains"), _is_count),
    **dict.fromkeys(("uniqueItems", "deprecated"), lambda value: value is True),
    **dict.fromkeys(("enum", "examples"), lambda value: isinstance(value, list) and bool(value)),
    **dict.fromkeys(("const", "default"), lambda value: True),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "pattern": lambda value: _is_text(value) and is_pattern(value),
    "dependentRequired": lambda value: isinstance(value, dict) and all(map(_is_names, value.values())),
}
_CONSTRAINTS = _LEGAL.keys() - {"title", "description", "format", "examples", "deprecated"}


def plain_keywords(node: dict[str, Any]) -> dict[str, Any]:
    """The legal ones of a Schema Object, with those of OpenAPI 3.0 respelt."""
    schema = _type(node.get("type"))
    for key, value in node.items():
        if key in _LEGAL and _LEGAL[key](value):
            schema[key] = value if isinstance(value, int) else portable(value)
        elif key in _CONSTRAINTS and not isinstance(value, bool):  # OpenAPI 3.0's flags are read below.
            log.warning("calls are not checked against %s: %.200r, which is not a legal value", key, value)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if "example" in node:
        schema.setdefault("examples", [portable(node["example"])])
    if schema.get("type") == "string" and "enum" in schema:
        # Unquoted in YAML, `1` or `true` would be a choice that no string can meet.
        schema["enum"] = [v if isinstance(v, str | None) else to_wire(v).decode() for v in schema["enum"]]
    return schema


def _type(declared: Any) -> dict[str, Any]:
    if declared == "file":
        return {"type": "string", "format": "binary"}
    if isinstance(declared, list) and declared:
        names = ["null" if name is None else name for name in declared]
        return {"type": list(dict.fromkeys(names))} if all(name in _TYPES for name in names) else {}
    return {"type": declared} if declared in _TYPES else {}
