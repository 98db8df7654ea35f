"""Turns OpenAPI's Schema Objects into JSON Schema 2020-12, as they apply to requests."""

import re
from collections.abc import Iterator
from typing import Any

from toolfleet_registry.openapi.document import BrokenReference, Document, as_dict, as_list, log
from toolfleet_registry.openapi.keywords import is_pattern, plain_keywords
from toolfleet_registry.openapi.operations import short_hash
from toolfleet_registry.tools.schema_parts import ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS

Schema = dict[str, Any]

_PREFIX = "#/$defs/"


class Definitions:
    """A document's schemas. Each is translated once, when the first tool needs it."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._sources: dict[str, str] = {}
        self._translated: dict[str, tuple[Schema, list[str]]] = {}

    def translate(self, node: Any, within: str | None = None) -> Schema:
        """One schema, its references pointing into `$defs`. `within` is the definition that holds it."""
        if not isinstance(node, dict):
            return {"not": {}} if node is False else {}
        schema = plain_keywords(node)
        for key, value in node.items():
            if key == "items" and isinstance(value, list):
                key = "prefixItems"
            if key in ONE_SCHEMA and isinstance(value, bool | dict):
                schema[key] = value if isinstance(value, bool) else self.translate(value, within)
            elif key in SCHEMA_LISTS and as_list(value):
                schema[key] = [self.translate(item, within) for item in value]
            elif key in SCHEMA_MAPS:
                names = (
                    name for name in as_dict(value) if key != "patternProperties" or is_pattern(str(name))
                )
                schema[key] = {str(name): self.translate(value[name], within) for name in names}
            elif key == "required" and as_list(value):
                schema[key] = list(dict.fromkeys(map(str, value)))
            elif key in ("$ref", "$dynamicRef") and isinstance(value, str):
                schema["$ref"] = self._pointer(value)
            elif key == "$recursiveRef" and within:
                schema["$ref"] = within
        if "oneOf" in schema:
            # Published alternatives often overlap, and `oneOf` would refuse a value that fits two.
            if "anyOf" in schema:
                schema.setdefault("allOf", []).append({"anyOf": schema["anyOf"]})
            schema["anyOf"] = schema.pop("oneOf")
        if "discriminator" in node and "anyOf" not in schema:
            schema.setdefault("additionalProperties", True)  # The fields of its subtypes.
        if "properties" in schema or "allOf" in schema or "required" in schema:
            _drop_fields(schema, self.read_only_fields(node))
        return _or_null(schema) if node.get("nullable") is True else schema

    def target(self, schema: Schema) -> Schema:
        """The definition that a translated schema's `$ref` names."""
        return self._definition(schema["$ref"])[0]

    def self_contained(self, schema: Schema) -> Schema:
        """A translated schema with the definitions that it uses, and no others."""
        used, pending = {}, list(_pointers(schema))
        for pointer in pending:
            if (name := pointer.removeprefix(_PREFIX)) not in used:
                used[name], pointers = self._definition(pointer)
                pending += pointers
        return {**schema, "$defs": used} if used else schema

    def read_only_fields(self, node: Any) -> set[str]:
        """The properties of a Schema Object that only replies hold."""
        return {
            str(name)
            for part in self._parts(node)
            for name, field in as_dict(part.get("properties")).items()
            if any(inner.get("readOnly") is True for inner in self._parts(field))
        }

    def _parts(self, node: Any) -> Iterator[dict[str, Any]]:
        """A Schema Object, and all that it takes in through `$ref` and `allOf`."""
        pending, seen = [node], set()
        for part in pending:
            if isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                pending += as_list(part.get("allOf"))
                if isinstance(part.get("$ref"), str):
                    try:
                        pending.append(self._document.lookup(part["$ref"]))
                    except BrokenReference:
                        continue  # `_definition` reports it.

    def _pointer(self, reference: str) -> str:
        name = reference.removeprefix("#/components/schemas/")
        if name == reference or not re.fullmatch(r"[a-zA-Z0-9_.-]+", name):
            last = re.sub(r"[^a-zA-Z0-9_-]", "_", reference.rstrip("#").rpartition("/")[2])
            name = f"{last}_{short_hash(reference)}"
        self._sources[_PREFIX + name] = reference
        return _PREFIX + name

    def _definition(self, pointer: str) -> tuple[Schema, list[str]]:
        if pointer not in self._translated:
            try:
                schema = self.translate(self._document.lookup(self._sources[pointer]), pointer)
            except BrokenReference as error:
                log.warning("a schema accepts any value, because %s", error)
                schema = {}
            self._translated[pointer] = schema, list(dict.fromkeys(_pointers(schema)))
        return self._translated[pointer]


def _pointers(schema: Schema) -> Iterator[str]:
    pending = [schema]
    for part in pending:
        for key, value in part.items():
            if key == "$ref":
                yield value
            elif key in SCHEMA_MAPS:
                pending += value.values()
            elif key in SCHEMA_LISTS:
                pending += value
            elif key in ONE_SCHEMA and isinstance(value, dict):
                pending.append(value)


def _drop_fields(schema: Schema, names: set[str]) -> None:
    for part in (schema, *schema.get("allOf", ())) if names else ():
        if "properties" in part:
            part["properties"] = {k: field for k, field in part["properties"].items() if k not in names}
        if "required" in part:
            part["required"] = [name for name in part["required"] if name not in names]


def _or_null(schema: Schema) -> Schema:
    if not schema.keys().isdisjoint(("$ref", "allOf", "anyOf", "const", "not")):
        notes: Schema = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        return {"anyOf": [schema, {"type": "null"}], **notes}
    if "type" in schema:
        schema["type"] = list(dict.fromkeys([*types(schema), "null"]))
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"].append(None)
    return schema


def types(schema: Schema) -> list[str]:
    """A translated schema's own `type`, as a list."""
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else declared


def with_note(schema: Schema, note: str) -> Schema:
    """A copy whose description ends with `note`."""
    return {**schema, "description": f"{schema.get('description', '').rstrip()} {note}".lstrip()}
