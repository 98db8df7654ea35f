"""Finds the parts of a JSON Schema, and tests values against them."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

# The keywords that hold a schema, a list of them, or one for each name.
ONE_SCHEMA = frozenset(
    {"items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"}
    | {"unevaluatedItems", "unevaluatedProperties", "contentSchema"}
)
SCHEMA_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})

DATE_FORMATS = ("date", "date-time")


def follow_pointer(root: Any, reference: str) -> Any:
    """What a reference such as `#/$defs/Address` points to, or None."""
    for token in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(index): item for index, item in enumerate(root)}
        if not isinstance(root, dict):
            return None
        root = root.get(token.replace("~1", "/").replace("~0", "~"))
    return root


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """Every object in a schema, itself included."""
    if isinstance(schema, dict):
        yield schema
    if isinstance(schema, dict | list):
        for item in schema.values() if isinstance(schema, dict) else schema:
            yield from subschemas(item)


def choices_of(schema: dict[str, Any]) -> list[Any]:
    """The values that `const` or `enum` lists."""
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    return choices if isinstance(choices, list) else []


def is_decimal(schema: dict[str, Any]) -> bool:
    """Whether it is that of a function's `Decimal`, which may be optional."""
    branches = schema.get("anyOf")
    if not isinstance(branches, list) or not all(isinstance(branch, dict) for branch in branches):
        return False
    return {str(it.get("format", it.get("type"))) for it in branches} - {"null"} == {"number", "decimal"}


def compiled(schema: dict[str, Any]) -> Any:
    """A validator, or `ValueError` if the schema is not legal."""
    import jsonschema_rs

    return jsonschema_rs.Draft202012Validator(schema, retriever=_refuse_remote, validate_formats=False)


def accepts(schema: dict[str, Any], value: Any) -> bool | None:
    """Whether the value is valid. None if the schema can't be read, as a pattern of Pydantic's may not."""
    validator = _compiled_text(json.dumps(schema))
    return None if validator is None else bool(validator.is_valid(value))


@lru_cache(maxsize=256)
def _compiled_text(schema: str) -> Any:
    try:
        return compiled(json.loads(schema))
    except ValueError:
        return None


def _refuse_remote(uri: str) -> Any:
    raise ValueError(f"remote references are not fetched: {uri}")
