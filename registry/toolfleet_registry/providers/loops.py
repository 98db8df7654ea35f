"""Breaks the loops of references that Gemini refuses."""

from collections.abc import Iterator
from typing import Any

from toolfleet_registry.providers.keywords import Schema
from toolfleet_registry.tools.schema_parts import SCHEMA_LISTS


def break_required_loops(definitions: dict[str, Schema]) -> None:
    """Open each loop that has no optional property, or array that may be empty, on its way.

    The reference that closes it comes to accept anything, and says in words what belongs there.
    """
    finished: set[str] = set()
    for first in definitions:
        path = {} if first in finished else {first: _required_references(definitions[first])}
        while path:
            current = next(reversed(path))
            holder = next(path[current], None)
            if holder is None:
                finished.add(path.popitem()[0])
            elif (name := holder["$ref"].removeprefix("#/$defs/")) in path:
                del holder["$ref"]
                holder.setdefault("description", f"Another {name}.")
            elif name not in finished:
                path[name] = _required_references(definitions[name])


def _required_references(schema: Any) -> Iterator[Schema]:
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield schema
    inside = [part for keyword in sorted(SCHEMA_LISTS) for part in schema.get(keyword, ())]
    inside += [schema.get("properties", {}).get(name) for name in schema.get("required", ())]
    inside += [schema.get("additionalProperties"), schema.get("items") if schema.get("minItems") else None]
    for part in inside:
        yield from _required_references(part)
