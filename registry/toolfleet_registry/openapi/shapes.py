"""Flattens a composed schema into one set of fields, as model providers want a tool's arguments."""

from dataclasses import dataclass, field

from toolfleet_registry.openapi.definitions import Definitions, Schema, types


@dataclass
class Shape:
    """What a schema says at its top level, through `$ref`, `allOf` and its alternatives."""

    types: set[str] = field(default_factory=set)
    fields: dict[str, Schema] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    others: Schema | bool | None = None
    """The schema of fields that are not listed, where the document gives one."""
    choices: list[list[Schema]] = field(default_factory=list)
    """Groups of alternatives. The flat fields cannot say that a value must fit one of each group."""
    binary: bool = False
    items: list[Schema] = field(default_factory=list)

    @property
    def is_object(self) -> bool:
        return self.types - {"null"} == {"object"}


def shape_of(schema: Schema, definitions: Definitions, above: frozenset[str] = frozenset()) -> Shape:
    """The shape of a translated schema. `above` holds the references that led here."""
    shape = Shape(
        set(types(schema)),
        dict(schema.get("properties", {})),
        list(schema.get("required", ())),
        True if "patternProperties" in schema else schema.get("additionalProperties"),
        binary=schema.get("format") == "binary"
        or ("contentMediaType" in schema and "contentEncoding" not in schema),
        items=[schema["items"]] if isinstance(schema.get("items"), dict) else [],
    )
    if not shape.types and ("properties" in schema or "additionalProperties" in schema):
        shape.types = {"object"}
    if "$ref" in schema and schema["$ref"] not in above:
        _add(shape, shape_of(definitions.target(schema), definitions, above | {schema["$ref"]}))
    for part in schema.get("allOf", ()):
        _add(shape, shape_of(part, definitions, above))
    if branches := [branch for branch in schema.get("anyOf", ()) if branch.get("type") != "null"]:
        shapes = [shape_of(branch, definitions, above) for branch in branches]
        _add(shape, shapes[0] if len(shapes) == 1 else _either(shapes, branches))
    return shape


def holds_files(schema: Schema, definitions: Definitions) -> bool:
    """Whether a field is a file or a list of files."""
    shape = shape_of(schema, definitions)
    return shape.binary or any(shape_of(item, definitions).binary for item in shape.items)


def _add(shape: Shape, part: Shape) -> None:
    shape.types = (shape.types & part.types) or shape.types or part.types
    for name, schema in part.fields.items():
        shape.fields[name] = _joined("allOf", [shape.fields.get(name, schema), schema])
    shape.required += [name for name in part.required if name not in shape.required]
    if shape.others is None:
        shape.others = part.others
    shape.choices += part.choices
    shape.binary |= part.binary
    shape.items += part.items


def _either(shapes: list[Shape], branches: list[Schema]) -> Shape:
    names = dict.fromkeys(name for shape in shapes for name in shape.fields)
    return Shape(
        {name for shape in shapes for name in shape.types},
        {name: _joined("anyOf", [s.fields[name] for s in shapes if name in s.fields]) for name in names},
        [name for name in shapes[0].required if all(name in shape.required for shape in shapes)],
        True if any(shape.others not in (None, False) for shape in shapes) else None,
        [branches],
        any(shape.binary for shape in shapes),
        [item for shape in shapes for item in shape.items],
    )


def _joined(keyword: str, schemas: list[Schema]) -> Schema:
    distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    return distinct[0] if len(distinct) == 1 else {keyword: distinct}
