"""Finds the calls in a model's reply, and marks those that its stop reason puts in doubt."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from toolfleet_registry.providers import anthropic, langchain, openai_chat
from toolfleet_registry.providers.shapes import Fields, cut_off, field
from toolfleet_registry.providers.tables import REPLY, fields_of, is_other_part, shape_of

_LISTS = (list, tuple, Iterator)
_DEEPEST = 8
_CALL_LISTS = ("calls", "tool_calls")
"""Holders in which every item is meant as a call."""


class Unfit(msgspec.Struct):
    """A call that must not run, for a reason that only the reply around it shows."""

    call: Any
    problem: str


def find_calls(source: Any) -> list[Any]:
    """The calls in a list, a message or a whole response, unread. Other parts of a reply are left out."""
    if source is None:
        return []
    if isinstance(source, _LISTS):
        return _calls_among(list(source), stop=None, only_calls=True)
    fields = fields_of(source)
    holds_a_list = any(isinstance(fields.get(holder), _LISTS) for holder in REPLY.holders)
    if isinstance(source, Unfit) or (shape_of(fields) and not holds_a_list):
        return [source]
    known = (*REPLY.holders, *REPLY.marks)
    if fields.get("type") == "error" or not (is_other_part(fields) or any(name in fields for name in known)):
        raise ValueError(
            f"expected a list of tool calls or a model's response, not this {type(source).__name__}"
        )
    stop = "the end of an unfinished stream" if anthropic.is_unfinished(source, fields) else None
    return _calls_in(fields, stop, depth=0)


def _calls_in(reply: Fields, stop: str | None, depth: int) -> list[Any]:
    stop = _stop_reason(reply) or _stop_reason(fields_of(reply.get(langchain.METADATA) or {})) or stop
    if streamed := langchain.streamed_calls(reply):
        return _calls_among(streamed, stop, only_calls=True)
    set_aside = _calls_among(langchain.set_aside(reply), stop, only_calls=True)
    for holder in REPLY.holders:
        inside = reply.get(holder)
        if not inside or isinstance(inside, str | int | float):
            continue
        if set_aside and holder not in _CALL_LISTS:
            break
        items = list(inside) if _is_list(inside) else [inside]
        if holder in REPLY.alternatives or not (_is_list(inside) or shape_of(fields_of(inside))):
            return _calls_in(fields_of(items[0]), stop, depth + 1) if items and depth < _DEEPEST else []
        return _calls_among(items, stop, only_calls=holder in _CALL_LISTS) + set_aside
    return set_aside or _calls_among(openai_chat.legacy_calls(reply), stop, only_calls=True)


def _calls_among(items: list[Any], stop: str | None, only_calls: bool) -> list[Any]:
    """With `only_calls`, an item that is nothing known is kept, so that it is answered as a bad call."""
    calls: list[Any] = []
    for position, item in enumerate(items):
        if type(item) is dict and "name" in item and "type" not in item and "role" not in item:
            calls.append(item)
            continue
        fields = fields_of(item)
        if shape_of(fields) or (only_calls and (not is_other_part(fields) or fields.get("tool_calls"))):
            calls.append(item)
        elif calls and fields.get("type") == anthropic.INTERRUPTION and calls[-1] is items[position - 1]:
            calls[-1] = Unfit(calls[-1], cut_off("another model took over"))
    if stop is None or not calls:
        return calls
    if stop in REPLY.withdrawn:
        return [
            Unfit(call, f"the reply was cut off or refused ({stop}), so it was not run") for call in calls
        ]
    # Gemini ends a stream with an empty text, which does not show that the call before it was finished.
    last = next((item for item in reversed(items) if item is calls[-1] or field(item, "text") != ""), None)
    if calls[-1] is last and field(last, "status") != "completed":
        calls[-1] = Unfit(calls[-1], cut_off(f"the reply stopped at {stop}"))
    return calls


def _stop_reason(reply: Fields) -> str | None:
    """Why the reply stopped, if that puts a call in doubt."""
    for name in REPLY.stop_fields:
        reason = getattr(reply.get(name), "value", reply.get(name))
        if isinstance(reason, str) and reason.lower() in (*REPLY.cut_off, *REPLY.withdrawn):
            return reason.lower()
    return None


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | Iterator) and not isinstance(value, str | bytes)
