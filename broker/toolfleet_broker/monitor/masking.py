"""Hides the arguments that a tool's schema marks as secret, such as Pydantic's `SecretStr`."""

from collections.abc import Iterator
from typing import Any

from toolfleet_registry.tools.shown import MASK

Schema = dict[str, Any]


def mask_secrets(arguments: dict[str, Any], parameters: Schema) -> dict[str, Any]:
    def mask(value: Any, schemas: list[Any]) -> Any:
        found = list(_alternatives(schemas, parameters, set()))
        if value is not None and any(each.get("format") == "password" for each in found):
            return MASK
        if found and isinstance(value, dict):
            return {
                name: mask(item, [_of_field(each, name) for each in found]) for name, item in value.items()
            }
        if found and isinstance(value, list):
            return [mask(item, [_of_item(each, at) for each in found]) for at, item in enumerate(value)]
        return value

    masked: dict[str, Any] = mask(arguments, [parameters])
    return masked


def _alternatives(schemas: list[Any], root: Schema, seen: set[int]) -> Iterator[Schema]:
    """These schemas, and all that they refer to or combine."""
    for schema in schemas:
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            combined = [each for word in ("anyOf", "oneOf", "allOf") for each in schema.get(word, ())]
            referred = root.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"))
            yield from _alternatives([*combined, referred], root, seen)


def _of_field(schema: Schema, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _of_item(schema: Schema, position: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[position] if position < len(first) else schema.get("items")
