"""Makes a schema's root the plain object that providers ask for.

OpenAI's error is "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the
top level", and Anthropic's is "input_schema does not support oneOf, allOf, or anyOf at the top level".
"""

from collections.abc import Callable
from typing import Any

from toolfleet_registry.providers.keywords import Schema, types_of

_NOT_AT_THE_ROOT = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else")


def plain_object(root: Schema, resolve: Callable[[Any], Any]) -> Schema:
    """An object with the properties of all the root's parts."""
    return {**_Flattener(resolve).flatten(root), "type": "object"}


def described(schema: Schema, note: str) -> Schema:
    """The schema with a note after its description."""
    description = schema.get("description")
    return {**schema, "description": f"{description} {note}" if description else note}


class _Flattener:
    def __init__(self, resolve: Callable[[Any], Any]) -> None:
        self._resolve = resolve
        self._done: dict[int, Schema] = {}

    def flatten(self, original: Any) -> Schema:
        if not isinstance(original, dict):
            return {"properties": {}}
        if id(original) not in self._done:
            self._done[id(original)] = {"properties": {}}  # What a part that refers to itself finds.
            self._done[id(original)] = self._flatten(original)
        return self._done[id(original)]

    def _flatten(self, schema: Schema) -> Schema:
        flat = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
        flat["properties"] = flat["properties"] if isinstance(flat.get("properties"), dict) else {}
        flat.setdefault("required", [])
        if "$ref" in schema:
            target = self.flatten(self._resolve(schema["$ref"]))
            flat = _both(flat, target) if flat["properties"] else {**target, **_both(flat, target)}
        for part in _parts(schema, "allOf"):
            flat = _both(flat, self.flatten(part))
        for keyword in ("anyOf", "oneOf"):
            branches = [self.flatten(part) for part in _parts(schema, keyword)]
            if branches := [each for each in branches if "object" in (types_of(each) or ["object"])]:
                flat = _with_choice(flat, branches, "exactly" if keyword == "oneOf" else "at least")
        if conditional := [self.flatten(schema[key]) for key in ("then", "else") if key in schema]:
            flat = _with_any(flat, [*conditional, {"properties": {}}])
        if not flat["required"] and schema.get("required") != []:
            del flat["required"]
        return flat


def _parts(schema: Schema, keyword: str) -> list[Any]:
    return schema[keyword] if isinstance(schema.get(keyword), list) else []


def _both(schema: Schema, part: Schema) -> Schema:
    properties = dict(schema["properties"])
    for name, each in part["properties"].items():
        properties[name] = _joined("allOf", [properties.get(name, each), each])
    required = list(dict.fromkeys([*schema["required"], *part.get("required", ())]))
    return {**schema, "properties": properties, "required": required}


def _with_any(schema: Schema, branches: list[Schema]) -> Schema:
    """Adds every branch's properties, and requires what all the branches require."""
    forms: dict[str, list[Any]] = {}
    for branch in branches:
        for name, each in branch["properties"].items():
            # The root's own form of a property holds in every branch. A branch's narrower one does not.
            if name not in schema["properties"]:
                forms.setdefault(name, []).append(each)
    required = [
        name
        for name in branches[0].get("required", ())
        if all(name in b.get("required", ()) for b in branches)
    ]
    properties = {name: _joined("anyOf", each) for name, each in forms.items()}
    return _both(schema, {"properties": properties, "required": required})


def _with_choice(schema: Schema, branches: list[Schema], how_many: str) -> Schema:
    """The flat properties cannot say which of them go together, so the description does."""
    flat = _with_any(schema, branches)
    choices = list(dict.fromkeys(map(_requirements, branches)))
    if len(choices) < 2 or not all(choices):
        return flat
    return described(flat, f"Give {how_many} one of: {'; '.join(choices)}.")


def _requirements(branch: Schema) -> str:
    words = []
    for name in branch.get("required", ()):
        form = branch["properties"].get(name)
        words.append(f"{name}={form['const']}" if isinstance(form, dict) and "const" in form else name)
    return " and ".join(words)


def _joined(keyword: str, schemas: list[Any]) -> Any:
    distinct = list({repr(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {keyword: distinct}
