"""Finds the fields that a Pydantic model has dropped, as it does by default with those that it does not know.

The tool would run with a default in place of a misspelt amount.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from toolfleet_registry.tools.conversion import Path
from toolfleet_registry.tools.schema_parts import subschemas

_RECORDS = ("model-fields", "dataclass-args")

Names = Mapping[str, str | None]
"""Each name that a class reads, and the attribute that gets its whole value, if one does."""


def names_by_class(core_schema: Any) -> dict[type, Names]:
    """For each class in the schema that has no `extra` setting."""
    return {
        part["cls"]: dict(_names(part))
        for part in subschemas(core_schema)
        if part.get("type") in ("model", "dataclass")
        and "cls" in part
        and not (part.get("root_model") or part.get("custom_init"))
        and not part.get("config", {}).get("extra_fields_behavior")
    }


def dropped(given: Any, validated: Any, classes: Mapping[type, Names], path: Path = ()) -> Iterator[Path]:
    """Where `given` has a value that a model in `validated` did not read. A null is no value."""
    if getattr(validated, "__pydantic_root_model__", False):
        validated = validated.root
    if type(given) is list and isinstance(validated, list | tuple) and len(given) == len(validated):
        for index, item in enumerate(given):
            if type(item) in (dict, list):
                yield from dropped(item, validated[index], classes, (*path, index))
    elif type(given) is dict:
        names = classes.get(type(validated))
        for name, item in given.items():
            if names is not None and name not in names and item is not None:
                yield (*path, name)
            elif type(item) in (dict, list):
                yield from dropped(item, _member(validated, name, names), classes, (*path, name))


def _member(validated: Any, name: str, names: Names | None) -> Any:
    if isinstance(validated, Mapping):
        return validated.get(name)
    return getattr(validated, name if names is None else names.get(name) or "", None)


def _names(record: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    config = record.get("config", {})
    by_name = config.get("populate_by_name") or config.get("validate_by_name")
    fields = next(part for part in subschemas(record["schema"]) if part.get("type") in _RECORDS)["fields"]
    for name, field in fields.items() if isinstance(fields, dict) else ((it["name"], it) for it in fields):
        alias = field.get("validation_alias") or name
        # An alias is a name, a path, or a list of paths.
        paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
        for first, *rest in [*paths, [name]] if by_name else paths:
            yield first, None if rest else name
