"""Reads tool calls in every provider's shape."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from pydantic_core import to_json

from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.limits import MAX_ARGUMENT_BYTES, MAX_ARGUMENT_DEPTH, MAX_ID_LENGTH, MAX_NAME_LENGTH

_NESTED = ("function", "functionCall", "function_call")
_ARGUMENTS = ("arguments", "input", "args")
_CALL_TYPES = ("function", "function_call", "tool_use", "tool_call", "invalid_tool_call")
_CONTAINERS = ("calls", "tool_calls", "choices", "candidates", "message", "output", "parts", "content")
_TALK = frozenset({"text", "thinking", "redacted_thinking", "reasoning", "message", "refusal"})
_RUN_BY_PROVIDER = ("server_tool_use", "mcp_tool_use", "_tool_result", "_call", "mcp_list_tools")


class ToolCall(msgspec.Struct, gc=False):
    """One call. `arguments` is a JSON object, unless `problem` says why the call is invalid."""

    id: str
    name: str
    arguments: bytes = b"{}"
    problem: str | None = None
    kind: str = ""


def read_calls(
    calls: Any, max_bytes: int = MAX_ARGUMENT_BYTES, max_depth: int = MAX_ARGUMENT_DEPTH
) -> list[ToolCall]:
    """Read a list of calls, one call, a message or a whole response. A bad call keeps its place."""
    return [read_call(call, max_bytes, max_depth) for call in find_calls(calls)]


def find_calls(source: Any) -> list[Any]:
    """The calls in `source`, unread, leaving out a message's text and reasoning."""
    if source is None:
        return []
    if isinstance(source, list | tuple | Iterator):
        return [item for item in source if not _is_talk(item)]
    if _is_call(source):
        return [source]
    if found := _unwrap(source):
        return found
    if any(_get(source, key) is not None for key in (*_CONTAINERS, "role")):
        return []
    raise ValueError(f"expected a list of tool calls or a model's response, not this {type(source).__name__}")


def read_call(
    call: Any, max_bytes: int = MAX_ARGUMENT_BYTES, max_depth: int = MAX_ARGUMENT_DEPTH
) -> ToolCall:
    """Read one call from a dict or an SDK object."""
    if isinstance(call, ToolCall):
        return call
    outer = inner = call if type(call) is dict else _fields(call)
    if "name" not in outer:
        inner = next((_fields(outer[key]) for key in _NESTED if outer.get(key)), outer)
    given_id = outer.get("call_id") or outer.get("id") or inner.get("id")
    call_id = "" if given_id is None else _clean(str(given_id))
    name = inner.get("name")
    if not isinstance(name, str) or not name:
        return ToolCall(call_id[:MAX_ID_LENGTH], "", problem="the call names no tool")
    name = _clean(name)
    if len(name) > MAX_NAME_LENGTH or len(call_id) > MAX_ID_LENGTH:
        problem = f"the call's name is over {MAX_NAME_LENGTH} characters, or its id over {MAX_ID_LENGTH}"
        return ToolCall(call_id[:MAX_ID_LENGTH], name[:MAX_NAME_LENGTH], problem=problem)
    try:
        return ToolCall(call_id, name, encode_arguments(_arguments(inner), max_bytes, max_depth))
    except InvalidCall as error:
        return ToolCall(call_id, name, problem=str(error))


def encode_arguments(arguments: Any, max_bytes: int, max_depth: int) -> bytes:
    """An object or its JSON text as checked JSON, or `InvalidCall`."""
    try:
        if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
            return b"{}"
        encoded = arguments.encode() if isinstance(arguments, str) else to_json(arguments, fallback=_plain)
        if len(encoded) > max_bytes:
            raise InvalidCall(f"the arguments are {len(encoded)} bytes, over the limit of {max_bytes}")
        value = msgspec.json.decode(encoded)
    except InvalidCall:
        raise
    except RecursionError:
        raise _too_deep(max_depth) from None
    except (ValueError, msgspec.DecodeError) as error:
        if "depth exceeded" in str(error):
            raise _too_deep(max_depth) from None
        raise InvalidCall(f"the arguments are not valid JSON: {_clean(str(error))[:200]}") from None
    if type(value) is not dict:
        raise InvalidCall(f"the arguments must be a JSON object, not {encoded[:40].decode(errors='ignore')}")
    if len(encoded) > 2 * max_depth and _deeper_than(value, max_depth):
        raise _too_deep(max_depth)
    return encoded


def _arguments(call: Mapping[str, Any]) -> Any:
    for key in _ARGUMENTS:
        if call.get(key) is not None:
            return call[key]
    # A tool whose parameters all have defaults would otherwise run without what the model sent.
    for key in ("parameters", "params", "kwargs"):
        if call.get(key):
            raise InvalidCall(f"the arguments must be under 'arguments', not {key!r}")
    return None


def _too_deep(limit: int) -> InvalidCall:
    return InvalidCall(f"the arguments are nested deeper than the limit of {limit} levels")


def _deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        items = (item for node in level for item in (node.values() if type(node) is dict else node))
        level = [item for item in items if type(item) in (dict, list)]
        if not level:
            return False
    return True


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise ValueError(f"a {type(value).__name__} has no JSON form")


def _clean(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def _get(source: Any, key: str) -> Any:
    return source.get(key) if isinstance(source, Mapping) else getattr(source, key, None)


def _fields(source: Any) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    keys = ("id", "call_id", "name", *_NESTED, *_ARGUMENTS)
    return {key: value for key in keys if (value := getattr(source, key, None)) is not None}


def _is_call(item: Any) -> bool:
    if isinstance(item, ToolCall) or _get(item, "type") in _CALL_TYPES:
        return True
    if any(_get(item, key) for key in _NESTED):
        return True
    return _get(item, "name") is not None and all(_get(item, key) is None for key in (*_CONTAINERS, "role"))


def _is_talk(item: Any) -> bool:
    """Whether a list item is a part of a message that asks nothing of us."""
    if type(item) is dict and "name" in item and "type" not in item:
        return False
    kind = _get(item, "type")
    if isinstance(kind, str):
        ours = kind in _CALL_TYPES or kind == "custom_tool_call"
        return not ours and (kind in _TALK or kind.endswith(_RUN_BY_PROVIDER))
    return _get(item, "text") is not None and not _is_call(item)


def _unwrap(source: Any) -> list[Any]:
    for key in _CONTAINERS:
        inside = _get(source, key)
        if key == "tool_calls":  # LangChain sets malformed calls aside, but each still needs an answer.
            inside = [*_listed(inside), *_listed(_get(source, "invalid_tool_calls"))]
        if not inside or isinstance(inside, str | int | float):
            continue
        if key in ("choices", "candidates"):
            return _unwrap(_listed(inside)[0])
        return find_calls(inside)
    return []


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(value)
    return [] if value is None else [value]
