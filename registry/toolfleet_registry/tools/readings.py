"""What one JSON value clearly means as another JSON type."""

import json
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

TYPE_NAMES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}

_NUMBER = re.compile(r"[+-]?(\d{1,300}(\.\d{0,300})?|\.\d{1,300})([eE][+-]?\d{1,3})?", re.ASCII)
_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off"), False),
}
# From here up, a float may have been rounded from the whole number that was written.
_FIRST_INEXACT = 2**53


def has_type(value: Any, types: list[str]) -> bool:
    """Whether `value` is of one of these JSON Schema types as it stands. 4.0 is not yet an integer."""
    return TYPE_NAMES.get(type(value)) in types or (type(value) is int and "number" in types)


def same(one: Any, other: Any) -> bool:
    """Equality as JSON has it. In Python, True equals 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(item, other[key]) for key, item in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def readings(value: Any, types: list[str]) -> list[Any]:
    """What `value`, which has none of `types`, could mean as one of them."""
    found: list[Any] = []
    if type(value) is float and "integer" in types and value.is_integer() and abs(value) < _FIRST_INEXACT:
        found.append(int(value))
    if type(value) is str:
        text = value.strip()
        if "boolean" in types and text.lower() in _FLAGS:
            found.append(_FLAGS[text.lower()])
        if _NUMBER.fullmatch(text):
            found += _number(text, types)
        elif text.startswith(("[", "{", '"')) or text == "null":
            for decoded in _decoded(text):
                if has_type(decoded, types):
                    found.append(decoded)
                elif type(decoded) is str:  # It was encoded twice.
                    found += readings(decoded, types)
    return found


def as_decimal(value: Any) -> Decimal | None:
    """A number, or its text, as Pydantic reads it for a `Decimal`. None for anything else."""
    if type(value) not in (int, float, str, Decimal):
        return None
    try:
        exact = Decimal(str(value))
    except (ArithmeticError, ValueError):
        return None
    return exact if exact.is_finite() else None


def _number(text: str, types: list[str]) -> list[int | float]:
    exact, nearest = Decimal(text), float(text)
    if not math.isfinite(nearest) or (exact and not nearest):
        return []
    if exact == exact.to_integral_value() and has_type(0, types):
        return [int(exact)]
    return [nearest] if "number" in types else []


def _decoded(text: str) -> list[Any]:
    try:
        # Only the standard library reads a bare newline in a string, and only msgspec refuses NaN,
        # an infinite number and half a surrogate pair.
        return [msgspec.json.decode(json.dumps(json.loads(text, strict=False)))]
    except (ValueError, RecursionError, msgspec.DecodeError):
        return []
