"""Writes values in OpenAPI's parameter styles."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

Escape = Callable[[str], str]

escape_all: Escape = partial(quote, safe="")

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def escape_unreserved(text: str) -> str:
    """For `allowReserved`. Characters that would end the value are escaped all the same."""
    return quote(re.sub(r"%(?![0-9a-fA-F]{2})", "%25", text), safe=":/?@!$'()*,;=%")


def to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def to_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # JSON Schema lets 5.0 pass as an integer. Servers don't.
    return value if isinstance(value, str) else to_json(value)


def as_pairs(name: str, value: Any, style: str, explode: bool, escape: Escape) -> list[tuple[str, str]]:
    """Escaped names and values, for a query, a form or cookies."""
    if style == "deepObject":
        return [(escape(key), escape(to_text(leaf))) for key, leaf in _leaves(name, value)]
    members = _members(value, escape)
    if explode:
        return [(escape(name) if key is None else key, text) for key, text in members]
    delimiter = escape(_DELIMITERS[style]) if style in _DELIMITERS else ","
    return [(escape(name), delimiter.join(_flat(members)))] if members else []


def as_segment(name: str, value: Any, style: str, explode: bool, escape: Escape) -> str:
    """One escaped text, for a path or a header."""
    if style == "matrix":
        pairs = as_pairs(name, value, style, explode, escape)
        return "".join(f";{key}={text}" if text else f";{key}" for key, text in pairs)
    members = _members(value, escape)
    texts = [text if key is None else f"{key}={text}" for key, text in members] if explode else _flat(members)
    if style == "label":
        return "." + ("." if explode else ",").join(texts)
    return ",".join(texts)


def _members(value: Any, escape: Escape) -> list[tuple[str | None, str]]:
    if isinstance(value, dict):
        return [(escape(key), escape(to_text(item))) for key, item in value.items() if item is not None]
    items = value if isinstance(value, list) else [value]
    return [(None, escape(to_text(item))) for item in items if item is not None]


def _flat(members: list[tuple[str | None, str]]) -> list[str]:
    return [text for member in members for text in member if text is not None]


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    # OpenAPI defines one level. Deeper ones follow the common `a[b][0]` convention.
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}[{key}]", item)
    elif value is not None:
        yield name, value
