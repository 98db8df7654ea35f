"""Checks a call's arguments: at once if they are valid as they stand, else after conversion."""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec
from pydantic_core import ValidationError

from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.providers.argument_names import argument_stand_ins, restore_names
from toolfleet_registry.tools.conversion import Path, convert
from toolfleet_registry.tools.early_readers import EarlyReaders
from toolfleet_registry.tools.schema_parts import DATE_FORMATS, choices_of, compiled, is_decimal, subschemas
from toolfleet_registry.tools.unknown_fields import dropped, names_by_class

RESERVED = frozenset({"ctx", "__ctx__", "__state__", "credential", "auth_headers"})
_MOST_PROBLEMS = 10
_DIGITS_OF_A_FLOAT = 15


class SchemaValidator:
    """Validates against a legal JSON Schema."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._stand_ins = argument_stand_ins(schema)
        self._reserved = RESERVED.difference(schema.get("properties", ()))
        self._compiled = compiled(schema)
        # JSON Schema counts 4.0 as an integer, but many servers do not.
        has_integers = any(
            "integer" in str(part.get("type")) or int in map(type, choices_of(part))
            for part in subschemas(schema)
        )
        self._decode = msgspec.json.Decoder(float_hook=_fraction if has_integers else None).decode

    def validate(self, encoded: bytes) -> dict[str, Any]:
        """The arguments, or `InvalidCall`."""
        try:
            arguments: dict[str, Any] = self._decode(encoded)
            if self._stand_ins:
                arguments = restore_names(arguments, self._stand_ins)
            if self._reserved.isdisjoint(arguments) and self._compiled.is_valid(arguments):
                return arguments
        except _WholeFloat:
            arguments = msgspec.json.decode(encoded)
        converted = convert(arguments, self._schema, self._stand_ins)
        arguments = dict(converted.value)
        refuse_reserved(arguments, self._reserved)
        errors = islice(self._compiled.iter_errors(arguments), _MOST_PROBLEMS)
        problems = [(error.instance_path, error.message) for error in errors] or [
            (list(path), misfit.message) for path, misfit in converted.unclear().items()
        ]
        if problems:
            raise invalid_arguments(problems)
        return arguments


class ModelValidator:
    """Validates with Pydantic, and lets its lax mode take only what the conversion finds clear.

    Strict mode alone would refuse a date for a datetime, and much that a user's own validators hand on.
    """

    def __init__(self, validate_json: Callable[..., Any], schema: dict[str, Any], core_schema: Any) -> None:
        self._validate_json = validate_json
        self._lenient_classes = names_by_class(core_schema)
        self._early_readers = EarlyReaders(core_schema)
        self._schema = schema
        self._stand_ins = argument_stand_ins(schema)
        self._needs_a_look = _what_strict_mode_misses(schema, self._stand_ins)

    def validate(self, encoded: bytes) -> Any:
        """What Pydantic makes of the arguments, or `InvalidCall`."""
        try:
            validated = self._validate_json(encoded, strict=True)
        except ValidationError as error:
            return self._validate_converted(encoded, faulted={path[:1] for path, _ in _problems(error)})
        for pattern in self._needs_a_look:
            if pattern.search(encoded):
                return self._validate_converted(encoded, faulted=set())
        if self._lenient_classes:
            self._refuse_dropped(msgspec.json.decode(encoded), validated)
        return validated

    def _validate_converted(self, encoded: bytes, faulted: set[Path]) -> Any:
        """`faulted` holds the path of each argument that strict mode refused."""
        given = _decode_every_digit(encoded)
        converted = convert(given, self._schema, self._stand_ins, parses_dates=True)
        # Otherwise, an argument that passed strict mode against its schema was read by a user's validator.
        unclear = {
            path: misfit.message
            for path, misfit in converted.unclear().items()
            if misfit.passes_strict_mode
            or self._stand_ins
            or () in faulted
            or path[:1] in faulted
            or not path
        }
        if converted.value is not given:
            encoded = _encode_every_digit(converted.value)
        try:
            validated = self._validate_leniently(encoded)
        except ValidationError as error:
            raise invalid_arguments((unclear | dict(_problems(error))).items()) from None
        if unclear:
            raise invalid_arguments(unclear.items())
        if self._lenient_classes:
            self._refuse_dropped(converted.value, validated)
        return validated

    def _refuse_dropped(self, given: Any, validated: Any) -> None:
        if paths := self._early_readers.unread(dropped(given, validated, self._lenient_classes), given):
            raise invalid_arguments((path, "unknown argument") for path in paths)

    def _validate_leniently(self, encoded: bytes) -> Any:
        try:
            return self._validate_json(encoded, strict=True)
        except ValidationError as error:
            # Pydantic also reads names that the schema does not show, such as a field's beside its alias.
            for problem in error.errors(include_url=False):
                if problem["type"] in ("int_type", "float_type") and isinstance(problem["input"], bool):
                    raise
        return self._validate_json(encoded)


def invalid_arguments(problems: Iterable[tuple[Iterable[object], str]]) -> InvalidCall:
    """One error from (path, message) pairs, short enough to hand to a model."""
    lines = []
    for path, message in islice(problems, _MOST_PROBLEMS):
        line = f"{where}: {message}" if (where := ".".join(map(str, path))) else message
        lines.append(line if len(line) <= 400 else f"{line[:200]}…{line[-200:]}")
    return InvalidCall(f"invalid arguments: {'; '.join(lines)}")


def refuse_reserved(arguments: dict[str, Any], reserved: frozenset[str]) -> None:
    """Injected names are never a call's to set."""
    if not reserved.isdisjoint(arguments):
        raise invalid_arguments(([name], "unknown argument") for name in arguments if name in reserved)


def _what_strict_mode_misses(schema: dict[str, Any], stand_ins: dict[str, str]) -> list[re.Pattern[bytes]]:
    """Patterns for JSON that may need conversion though it passes strict mode. Most schemas have none."""
    parts = list(subschemas(schema))
    choices = {type(choice) for part in parts for choice in choices_of(part)}
    # A choice is looked up by Python's equality, in which True is 1.
    patterns = [rb"true", rb"false"] if int in choices or float in choices else []
    if bool in choices:
        patterns.append(rb"[01]")
    if any(part.get("format") in DATE_FORMATS for part in parts):
        patterns.append(rb'"[-+.0-9][.0-9eE]*+"')
    if any(map(is_decimal, parts)):
        patterns.append(rb"[.0-9]{17}")  # Pydantic reads such a number as a float first, which rounds it.
    if stand_ins:
        patterns.append(rb"\{")
    return [re.compile(pattern) for pattern in patterns]


def _problems(error: ValidationError) -> list[tuple[Path, str]]:
    return [
        (problem["loc"], "unknown argument" if problem["type"] == "extra_forbidden" else problem["msg"])
        for problem in error.errors(include_url=False, include_input=False)
    ]


class _WholeFloat(Exception):
    """The arguments hold a number such as 4.0, which may stand for an integer."""


def _fraction(text: str) -> float:
    number = float(text)
    if number.is_integer() or math.isinf(number):
        raise _WholeFloat
    return number


def _float_unless_rounded(text: str) -> float | Decimal:
    number = float(text)
    return number if len(text) <= _DIGITS_OF_A_FLOAT or text == repr(number) else Decimal(text)


_decode_every_digit = msgspec.json.Decoder(float_hook=_float_unless_rounded).decode
_encode_every_digit = msgspec.json.Encoder(decimal_format="number").encode
