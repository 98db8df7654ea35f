"""Turns a schema of any draft, or one with faults, into legal JSON Schema 2020-12.

A fault costs only the constraint that it is in. The tool stays callable, and the rest is still checked.
"""

import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from toolfleet_registry.tools.readings import TYPE_NAMES, has_type, readings
from toolfleet_registry.tools.schema_parts import (
    ONE_SCHEMA,
    SCHEMA_LISTS,
    SCHEMA_MAPS,
    compiled,
    follow_pointer,
    subschemas,
)

log = logging.getLogger("toolfleet.schema")

_SCHEMA_MAPS = SCHEMA_MAPS | {"$defs", "definitions"}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# Every reference becomes a pointer from the root, which these would only disturb.
_IDENTIFIERS = {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"}
_BESIDE_OLD_REFERENCES = {"$ref", "title", "description", "default", "examples", "definitions", "nullable"}
_MISPLACED_IN_PROPERTIES = {"required", "additionalProperties", "type", "title", "description", "$schema"}
_TYPES = {
    **{name: name for name in TYPE_NAMES.values()},
    **{kind.__name__: name for kind, name in TYPE_NAMES.items()},
    "none": "null",
    "double": "number",
    "long": "integer",
    "tuple": "array",
}


def repair_schema(schema: Any, tool: str | None = None) -> dict[str, Any]:
    """A legal copy of `schema` that accepts whatever its author can have meant it to.

    Given the tool's name, it logs what had to be dropped.
    """
    if not isinstance(schema, Mapping):
        return {}
    repair = _Repair(schema)
    repaired = repair.result()
    if tool and repair.faults:
        _warn_once(tool, ", ".join(repair.faults))
    return repaired


@lru_cache(maxsize=4096)
def _warn_once(tool: str, places: str) -> None:
    log.warning("%s: calls are not checked against these faulty parts of its schema: %.1000s", tool, places)


class _Repair:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = dict(root)
        self._old_draft = "/draft-0" in str(root.get("$schema"))
        self.faults: list[str] = []
        """Where each constraint that was dropped stood, as a JSON pointer."""
        self._pointers: dict[int, str] = {}
        """Where each repaired schema stands, by the id of its original."""
        self._references: list[tuple[dict[str, Any], Any]] = []
        """Each repaired schema that has a `$ref`, and the original that it refers to."""

    def result(self) -> dict[str, Any]:
        repaired: dict[str, Any] = self._schema(self._root, "#", self._root)
        for holder, target in self._references:  # It grows as targets are added.
            if (
                id(target) not in self._pointers
                or follow_pointer(repaired, self._pointers[id(target)]) is None
            ):
                definitions = repaired.setdefault("$defs", {})
                name = f"referred{len(definitions)}"
                while name in definitions:
                    name += "_"
                definitions[name] = self._schema(target, f"#/$defs/{name}", self._root)
            holder["$ref"] = self._pointers[id(target)]
        return repaired

    def _schema(self, original: Any, pointer: str, resource: dict[str, Any]) -> Any:
        if isinstance(original, bool):
            return original
        if isinstance(original, str) and original.lower() in _TYPES:
            return {"type": _TYPES[original.lower()]}
        if not isinstance(original, dict):
            self.faults.append(pointer)
            return {}
        self._pointers[id(original)] = pointer
        if isinstance(original.get("$id"), str) and not original["$id"].startswith("#"):
            resource = original
        node = original
        if self._old_draft and "$ref" in node and node is not self._root:
            node = {key: value for key, value in node.items() if key in _BESIDE_OLD_REFERENCES}
        repaired: dict[str, Any] = {}
        for key, value in _in_todays_keywords(node).items():
            faults = len(self.faults)
            try:
                if key in _REFERENCES:
                    self._refer(repaired, value, resource)
                elif key not in _IDENTIFIERS:
                    repaired[key] = self._keyword(key, value, f"{pointer}/{_token(key)}", resource)
            except ValueError:
                self.faults.append(f"{pointer}/{_token(key)}")
            if len(self.faults) > faults:
                _keep_lenient(repaired, key)
        if isinstance(listed := node.get("properties"), dict):
            misplaced = listed.keys() - repaired.get("properties", listed).keys()
            if "additionalProperties" in misplaced:
                self.faults.append(f"{pointer}/properties/additionalProperties")
        _drop_contradictions(repaired, node)
        if node.get("nullable") is True:
            _allow_null(repaired)
        return repaired

    def _keyword(self, key: str, value: Any, pointer: str, resource: dict[str, Any]) -> Any:
        """The keyword's legal value, or `ValueError`."""
        if key in ONE_SCHEMA:
            return self._schema(value, pointer, resource)
        if key in SCHEMA_LISTS and isinstance(value, list | tuple) and value:
            return [self._schema(item, f"{pointer}/{at}", resource) for at, item in enumerate(value)]
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            broken = [name for name in value if key == "patternProperties" and not _is_legal("pattern", name)]
            self.faults += [f"{pointer}/{_token(name)}" for name in broken]
            return {
                str(name): self._schema(item, f"{pointer}/{_token(name)}", resource)
                for name, item in value.items()
                if name not in broken
            }
        if key == "type":
            names = value if isinstance(value, list | tuple) else [value]
            types = list(dict.fromkeys(_TYPES.get(str(name).lower()) for name in names))
            value = types if isinstance(value, list | tuple) else types[0]
        meanings = [value, *readings(value, ["number"]), *readings(value, ["boolean"])]
        for meaning in meanings:
            if _is_legal(key, meaning):
                return meaning
        raise ValueError(key)

    def _refer(self, holder: dict[str, Any], reference: Any, resource: dict[str, Any]) -> None:
        address, _, fragment = str(reference).partition("#")
        documents = [resource, self._root]
        if address:  # Only a part of this schema can answer to it. Nothing is fetched.
            documents = [it for it in subschemas(self._root) if f"/{_address(it)}".endswith(f"/{address}")]
        for document in documents:
            if fragment and not fragment.startswith("/"):
                target = next((it for it in subschemas(document) if _has_anchor(it, fragment)), None)
            else:
                target = follow_pointer(document, fragment)
            if isinstance(target, dict):
                holder["$ref"] = reference
                self._references.append((holder, target))
                return
        raise ValueError(reference)


def _in_todays_keywords(original: dict[str, Any]) -> dict[str, Any]:
    """One schema with the spellings of drafts 3 to 7, and a misplaced `required`, put right."""
    node = {key: value for key, value in original.items() if key != "nullable"}
    rest = node.pop("additionalItems", True)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], rest
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(dependencies := node.pop("dependencies", None), dict):
        for name, needs in dependencies.items():
            key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node[key] = {**(node[key] if isinstance(node.get(key), dict) else {}), name: needs}
    required = _names(node.get("required"))
    if isinstance(properties := node.get("properties"), dict):
        node["properties"] = kept = {k: v for k, v in properties.items() if not _is_misplaced(k, v)}
        if "required" not in kept:
            required += [name for name in _names(properties.get("required")) if name in kept]
        required += [name for name, it in kept.items() if isinstance(it, dict) and it.get("required") is True]
    if required:
        node["required"] = list(dict.fromkeys(required))
    elif node.get("required") != []:
        node.pop("required", None)
    return node


def _is_misplaced(name: str, value: Any) -> bool:
    """Whether an entry of `properties` is a keyword of the schema around it."""
    if name not in _MISPLACED_IN_PROPERTIES or isinstance(value, dict):
        return False
    if isinstance(value, bool):
        return name in ("required", "additionalProperties")
    return value == "object" or str(value).lower() not in _TYPES


def _keep_lenient(repaired: dict[str, Any], key: str) -> None:
    """Under these keywords, a subschema that lost a constraint would refuse more than it did."""
    if key == "oneOf" and key in repaired and "anyOf" not in repaired:
        repaired["anyOf"] = repaired.pop(key)
    elif key in ("not", "if", "oneOf"):
        repaired.pop(key, None)


def _drop_contradictions(repaired: dict[str, Any], original: dict[str, Any]) -> None:
    """Remove what would refuse every value, or the values that a lost pattern allowed."""
    patterns = original.get("patternProperties")
    if isinstance(patterns, dict) and len(patterns) > len(repaired.get("patternProperties", ())):
        repaired.pop("additionalProperties", None)
    if repaired.get("additionalProperties") is False and not patterns:
        for name in repaired.get("required", ()):
            repaired.setdefault("properties", {}).setdefault(name, {})
    if repaired.get("enum") == []:
        del repaired["enum"]
    if "enum" in repaired and not any(has_type(it, _names(repaired.get("type"))) for it in repaired["enum"]):
        repaired.pop("type", None)


def _allow_null(repaired: dict[str, Any]) -> None:
    """OpenAPI 3.0's `nullable`, which some generators write into plain schemas."""
    if "type" in repaired:
        repaired["type"] = list(dict.fromkeys([*_names(repaired["type"]), "null"]))
    if "enum" in repaired and None not in repaired["enum"]:
        repaired["enum"] = [*repaired["enum"], None]
    if "anyOf" in repaired and {"type": "null"} not in repaired["anyOf"]:
        repaired["anyOf"].append({"type": "null"})


def _is_legal(key: str, value: Any) -> bool:
    if key in ("title", "description"):  # The commonest, and compiling a schema takes far longer.
        return isinstance(value, str)
    if key == "type" and isinstance(value, str):
        return value in TYPE_NAMES.values()
    try:
        compiled({key: value})
    except ValueError:
        return False
    return True


def _names(value: Any) -> list[str]:
    return [it for it in (value if isinstance(value, list | tuple) else [value]) if isinstance(it, str)]


def _token(name: object) -> str:
    return quote(str(name).replace("~", "~0").replace("/", "~1"), safe="$")


def _address(schema: dict[str, Any]) -> str:
    return str(schema.get("$id", schema.get("id", ""))).rstrip("#")


def _has_anchor(schema: dict[str, Any], name: str) -> bool:
    return name in (schema.get("$anchor"), schema.get("$dynamicAnchor")) or _address(schema) == f"#{name}"
