"""How a request reaches a script, and its reply comes back.

Each is a JSON object with named fields. Whatever Lua must not read, such as arguments and results, is a
`Text`: it travels beside the JSON, which holds only its position. scripts/lib/steps.lua is the other side.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from redis import exceptions

from toolfleet_broker.errors import FleetUnavailable
from toolfleet_broker.ledger.scripts import Script, script
from toolfleet_broker.redis.connection import Argument, Ask

T = TypeVar("T")

BULKY_BYTES = 1 << 18
"""A text of this size costs Lua more than a round trip of its own does. Also in scripts/lib/steps.lua."""


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """A part of a request or a reply. A field at its default is left out, and so is nil in Lua.

    In a reply, give a default to every field that can be false, empty or absent.
    """


class Nothing(Record):
    """The request or the reply of a script that has none."""


class Text:
    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data


class Texts:
    """Several texts. In a reply, one that Redis does not have is None."""

    __slots__ = ("items",)

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items


def encode_request(request: object) -> list[bytes]:
    arguments = [b""]

    def set_aside(text: Text | Texts) -> object:
        first = len(arguments) + 1  # Lua counts from 1.
        if isinstance(text, Text):
            arguments.append(text.data)
            return first
        arguments.extend(text.items)
        return {"first": first, "last": len(arguments)}

    arguments[0] = msgspec.json.encode(request, enc_hook=set_aside)
    return arguments


async def ask_script(ask: Ask, prefix: str, name: str, request: object, reply: type[T]) -> T:
    """Run a script within the connection's current turn."""
    return decode_reply(await run_script(ask, prefix, script(name), encode_request(request)), reply)


async def run_script(ask: Ask, prefix: str, script: Script, arguments: Sequence[Argument]) -> list[Any]:
    """The output of a script of steps.lua, with each bulky text in the place of its pointer."""
    output: list[Any] = await evaluate(ask, prefix, script, arguments)
    _, has_pointers, *attached = output
    for texts in attached if has_pointers else ():
        for position, text in enumerate(texts if isinstance(texts, list) else ()):
            if isinstance(text, list):
                texts[position] = await ask("HGET", *text)
                if texts[position] is None:  # As after a lost reply, running it again gives the truth.
                    raise FleetUnavailable("a batch changed while it was being read")
    return output


def decode_reply(output: list[Any], kind: type[T]) -> T:
    # Not strict, because what a script reads from Redis is text, numbers too.
    return msgspec.json.decode(
        output[0], type=kind, strict=False, dec_hook=lambda text, position: text(output[int(position) - 1])
    )


async def evaluate(ask: Ask, prefix: str, script: Script, arguments: Sequence[Argument]) -> Any:
    # A Cluster routes a script by its keys. The second never exists, so that while the keys move to another
    # node the script is refused whole, and does not fail halfway.
    keys = (2, f"{prefix}format", f"{prefix}absent")
    try:
        return await ask("EVALSHA", script.sha, *keys, *arguments)
    except exceptions.NoScriptError:
        return await ask("EVAL", script.source, *keys, *arguments)
