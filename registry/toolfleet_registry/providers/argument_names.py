"""Stand-ins for argument names that a provider refuses, and the way back to the tool's own names."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from toolfleet_registry.errors import InvalidCall

ACCEPTED_BY_ALL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}")


def argument_stand_ins(schema: Any) -> dict[str, str]:
    """Maps each stand-in that a provider may be given for this schema to the name that it stands for.

    It depends on the schema alone, so the worker finds the same ones as the producer that offered the tool.
    """
    names = set(_property_names(schema))
    stand_ins: dict[str, str] = {}
    for name in sorted(names):
        if not ACCEPTED_BY_ALL.fullmatch(name):
            candidates = (_stand_in(name, salt) for salt in count())
            stand_in = next(each for each in candidates if each not in names and each not in stand_ins)
            stand_ins[stand_in] = name
    return stand_ins


def restore_names(value: Any, stand_ins: Mapping[str, str]) -> Any:
    """Decoded arguments with each stand-in, at any depth, replaced by the name that it stands for."""
    if isinstance(value, list):
        return [restore_names(item, stand_ins) for item in value]
    if not isinstance(value, dict):
        return value
    restored = {}
    for key, item in value.items():
        name = stand_ins.get(key, key)
        if name != key and name in value:
            raise InvalidCall(f"invalid arguments: {key} and {name} are the same argument; give only one")
        restored[name] = restore_names(item, stand_ins)
    return restored


def _stand_in(name: str, salt: int) -> str:
    readable = "_".join(re.findall(r"[a-zA-Z0-9_]+", name))
    if not readable[:1].isalpha():
        readable = f"arg_{readable}".rstrip("_")
    digest = hashlib.sha256(f"{salt}{name}".encode(errors="surrogatepass")).hexdigest()
    return f"{readable[:57]}_{digest[:6]}"


def _property_names(schema: Any) -> Iterator[str]:
    """Looks everywhere, since a `$ref` may point anywhere. A name too many only adds an unused stand-in."""
    pending = [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            for names in (node.get("properties"), node.get("required")):
                if isinstance(names, dict | list):
                    yield from (name for name in names if isinstance(name, str))
            pending += node.values()
        elif isinstance(node, list):
            pending += node
