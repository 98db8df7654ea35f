"""The JSON Schemas of the OpenAPI document, in the form from which client generators make exact types."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

_REFERENCE = "#/components/schemas/{name}"

Schema = dict[str, Any]


def describe_models(
    sent: Sequence[Any], answered: Sequence[Any]
) -> tuple[dict[Any, Schema], dict[str, Schema]]:
    """The schema of each model that clients send or are answered with, and the components these refer to."""
    models = [*sent, *answered]
    references, components = msgspec.json.schema_components(models, ref_template=_REFERENCE)
    in_requests = msgspec.json.schema_components(sent, ref_template=_REFERENCE)[1]
    for name in in_requests:
        for field in components[name].get("properties", {}).values():
            # Generators take a field with a default to be always there. That is true only of answers.
            field.pop("default", None)
    for schema in _within([references, components]):
        if schema.get("type") == "object" and "properties" not in schema:
            # It is the default, but generators take its absence to mean an object that is always empty.
            schema.setdefault("additionalProperties", True)
    return dict(zip(models, references, strict=True)), components


def _within(value: Any) -> Iterator[Schema]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            yield from _within(each)
