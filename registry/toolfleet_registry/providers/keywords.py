"""The keywords of JSON Schema 2020-12, and how to say in them what an older or a faulty schema says."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

Schema = dict[str, Any]

ONE_SCHEMA = frozenset(
    {"items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"}
    | {"unevaluatedItems", "unevaluatedProperties", "contentSchema"}
)
SCHEMA_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_PYTHON_TYPES = {"dict": "object", "list": "array", "tuple": "array", "str": "string", "float": "number"}
_PYTHON_TYPES |= {"int": "integer", "bool": "boolean"}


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


def modernized(schema: Schema) -> Schema:
    """A copy of one level of a schema, in the spelling of 2020-12."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema["additionalItems"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if schema.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if "example" in schema:
        schema.setdefault("examples", [schema["example"]])
    if "type" in schema:
        schema["type"] = _type(schema["type"], nullable=schema.get("nullable") is True)
    if required := _required(schema):
        schema["required"] = required
    elif schema.get("required") != []:
        schema.pop("required", None)
    return schema


def types_of(schema: Schema) -> list[Any]:
    given = schema.get("type") or []
    return given if isinstance(given, list) else [given]


def _type(given: Any, nullable: bool) -> str | list[str] | None:
    names = [str(name).lower() for name in types_of({"type": given})]
    names = [_PYTHON_TYPES.get(name, name) for name in names]
    if not names or not all(name in _TYPES for name in names):
        return None
    names = list(dict.fromkeys(names + ["null"] * nullable))
    return names[0] if len(names) == 1 and not isinstance(given, list) else names


def _required(schema: Schema) -> list[str]:
    """Also where draft 3 put it, in each property, and where it is often misplaced, among the properties."""
    properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    listed = [
        name
        for names in (schema.get("required"), properties.get("required"))
        if _is_names(names)
        for name in names or ()
    ]
    flagged = [
        name for name, each in properties.items() if isinstance(each, dict) and each.get("required") is True
    ]
    return list(dict.fromkeys(listed + flagged))
