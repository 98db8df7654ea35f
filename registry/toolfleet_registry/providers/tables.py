"""Every provider's shapes in one set of tables, since a call does not say which provider it came from."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from toolfleet_registry.providers import anthropic, bedrock, gemini, langchain, openai_chat, plain, responses
from toolfleet_registry.providers.shapes import CallShape, Fields, ReplyShape, field

# The order is that in which holders are tried: LangChain has its calls both in `tool_calls` and `content`.
_MODULES = (plain, langchain, openai_chat, responses, gemini, anthropic, bedrock)
_CALLS: list[CallShape] = [shape for module in _MODULES for shape in module.CALLS]
_TYPED = {shape.type: shape for shape in _CALLS if shape.type}
_WRAPPED = {shape.under: shape for shape in _CALLS if shape.under and not shape.type}

REPLY = ReplyShape(
    **{
        column: tuple(dict.fromkeys(word for module in _MODULES for word in getattr(module.REPLY, column)))
        for column in ReplyShape.__struct_fields__
    }
)

CALL_FIELDS = frozenset(
    {"type", "name", "index", "status", "caller", *plain.ARGUMENTS}
    | {
        name
        for shape in _CALLS
        for name in (*shape.ids, *shape.buffers, shape.under, shape.namespace)
        if name
    }
)
"""The fields that have a known meaning in a call."""

_ATTRIBUTES = sorted(
    {*CALL_FIELDS, *plain.MISPLACED_ARGUMENTS, langchain.METADATA}
    | {*REPLY.holders, *REPLY.marks, *REPLY.other_parts, *REPLY.stop_fields}
)
_ABSENT = object()


def _bare_problem(call: Fields) -> str | None:
    for find in REPLY.bare_problems:
        if problem := find(call):
            return problem
    return None


_BARE = replace(plain.CALL, problem=_bare_problem)


def fields_of(source: Any) -> Fields:
    """A mapping as it is, or an object's attributes."""
    if type(source) is dict or isinstance(source, Mapping):
        return source
    stored = getattr(source, "__dict__", {})
    if hasattr(source, "__pydantic_extra__"):  # Asking a model for an attribute that it lacks is slow.
        return {**stored, **extra} if (extra := source.__pydantic_extra__) else stored
    names = (*_ATTRIBUTES, *getattr(source, "__match_args__", ()))  # A record's own fields may be slots.
    known = {name: value for name in names if (value := getattr(source, name, _ABSENT)) is not _ABSENT}
    return {name: value for name, value in stored.items() if not name.startswith("_")} | known


def shape_of(item: Fields) -> CallShape | None:
    """The shape of a call. None for anything else, such as an item of a type that is not known."""
    marked = item.get("type")
    if isinstance(marked, str):
        return _TYPED.get(marked)
    if item.get("role") is not None:
        return None
    if item.get("name") is not None:
        return _BARE
    for under, shape in _WRAPPED.items():
        if inside := item.get(under):
            return None if shape.server_type and field(inside, "type") == shape.server_type else shape
    return None


def is_other_part(item: Fields) -> bool:
    """Whether something that is not a call is known as another part of a reply."""
    if isinstance(item.get("type"), str) or item.get("role") is not None:
        return True
    return any(name in item for name in REPLY.other_parts) or any(map(item.get, _WRAPPED))
