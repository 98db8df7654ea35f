"""Reads the models and dataclasses among validated arguments, whatever their serializers would write."""

import dataclasses
from typing import Any


def declared_fields(value: Any) -> dict[str, Any] | None:
    """A model's or a dataclass's fields by name. None for any other value."""
    kind = type(value)
    if hasattr(kind, "__pydantic_fields_set__"):
        return dict(kind.model_fields)
    if not dataclasses.is_dataclass(kind):
        return None
    described = getattr(kind, "__pydantic_fields__", {})
    return {field.name: described.get(field.name) for field in dataclasses.fields(kind)}


def name_in_call(name: str, field: object) -> str:
    """The name that the schema gives a field, which is its alias if it has one."""
    alias = getattr(field, "validation_alias", None)
    return next((each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)), name)


def held_values(value: Any) -> dict[str, Any] | None:
    """What a model or a dataclass holds, without a model's extras. None for any other value."""
    if (fields := declared_fields(value)) is None:
        return None
    held = {name: getattr(value, name) for name in fields if hasattr(value, name)}
    if any(_is_init_var(field) for field in getattr(value, "__dataclass_fields__", {}).values()):
        return held | getattr(value, "__dict__", {})  # Such an argument lives on only in what was made of it.
    return held


def _is_init_var(field: dataclasses.Field[Any]) -> bool:
    return "InitVar" in str(field.type)  # The annotation may be postponed.
