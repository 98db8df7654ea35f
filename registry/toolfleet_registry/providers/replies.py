"""Finds the calls in a model's reply, and marks those that its stop reason puts in doubt."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from toolfleet_registry.providers import anthropic, langchain, openai_chat, responses
from toolfleet_registry.providers.shapes import Fields, cut_off, field
from toolfleet_registry.providers.tables import REPLY, fields_of, is_other_part, shape_of

_LISTS = (list, tuple, Iterator)
_DEEPEST = 8
_CALL_LISTS = ("calls", "tool_calls")
"""Holders in which every item is meant as a call."""

# What stands for the stop reason of a reply that owes one, and gives none that is known.
_GUESSED = "the end of an unfinished stream, or for an unknown reason"
_OPEN = "open"
_FINISHED = "finished"


class Unfit(msgspec.Struct):
    """A call that must not run, for a reason that only the reply around it shows."""

    call: Any
    problem: str


class Unconfirmed(msgspec.Struct):
    """The last call of a reply that does not say that it ended. It runs if its own text shows it whole."""

    call: Any


class Confirmed(msgspec.Struct):
    """A streamed call whose reply said that it ended. It stays so when it is put in another list."""

    call: Any


def find_calls(source: Any) -> list[Any]:
    """The calls in a list, a message or a whole response, unread. Other parts of a reply are left out."""
    if source is None:
        return []
    if isinstance(source, _LISTS):
        return _calls_among(list(source), stop=None, only_calls=True)
    fields = fields_of(source)
    holds_a_list = any(isinstance(fields.get(holder), _LISTS) for holder in REPLY.holders)
    if isinstance(source, Unfit | Unconfirmed | Confirmed) or (shape_of(fields) and not holds_a_list):
        return _calls_among([source], stop=None, only_calls=True)
    known = (*REPLY.holders, *REPLY.marks)
    if fields.get("type") == "error" or not (is_other_part(fields) or any(name in fields for name in known)):
        raise ValueError(
            f"expected a list of tool calls or a model's response, not this {type(source).__name__}"
        )
    return _calls_in(source, stop=None, depth=0)


def _calls_in(source: Any, stop: str | None, depth: int) -> list[Any]:
    reply = fields_of(source)
    if stop not in REPLY.cut_off and stop not in REPLY.withdrawn:
        stop = _stop_reason(reply) or _missing_stop_reason(source, reply) or stop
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
            return _calls_in(items[0], stop, depth + 1) if items and depth < _DEEPEST else []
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
    if not calls:
        return calls
    if stop is None and openai_chat.is_streamed(calls[-1]):
        stop = _OPEN
    return calls if stop is None else _marked(calls, items, stop)


def _marked(calls: list[Any], items: list[Any], stop: str) -> list[Any]:
    """The calls among a reply's items, with what its stop reason says of them."""
    if stop == _FINISHED:
        return [Confirmed(call) if openai_chat.is_streamed(call) else call for call in calls]
    if stop in REPLY.withdrawn:
        return [
            Unfit(call, f"the reply was cut off or refused ({stop}), so it was not run") for call in calls
        ]
    last = next((it for it in reversed(items) if it is calls[-1] or not _is_filler(it)), None)
    if calls[-1] is last and field(last, "status") != "completed":
        problem = cut_off(f"the reply stopped at {stop}")
        calls[-1] = Unconfirmed(last) if stop == _OPEN else Unfit(last, problem)
    return calls


def _is_filler(item: Any) -> bool:
    return any(test(fields_of(item)) for test in REPLY.fillers)


def _stop_reason(reply: Fields) -> str | None:
    """The known reason that puts a call in doubt, or else `_FINISHED` if the reply says so."""
    found = None
    for fields in (responses.detailed_status(reply), reply, fields_of(reply.get(langchain.METADATA) or {})):
        for name in REPLY.stop_fields:
            given = getattr(fields.get(name), "value", fields.get(name))
            reason = given.lower() if isinstance(given, str) else None
            if reason in REPLY.cut_off or reason in REPLY.withdrawn:
                return reason
            if reason in REPLY.finished:
                found = _FINISHED
    return found


def _missing_stop_reason(source: Any, reply: Fields) -> str | None:
    # An SDK's object has every field, also those that nobody gave it.
    if (given := getattr(source, "model_fields_set", None)) is not None:
        reply = {name: value for name, value in reply.items() if name in given or value is not None}
    if any(test(reply) for test in REPLY.guesses):
        return _GUESSED
    return _OPEN if any(test(reply) for test in REPLY.streams_text) else None


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | Iterator) and not isinstance(value, str | bytes)
