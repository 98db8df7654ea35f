"""Turns what a tool returned into text for the model and JSON for the caller."""

import json
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic_core import from_json, to_json

from toolfleet_registry.masking import mask_text, mask_value
from toolfleet_registry.media import Media

_CUT = "\n[truncated: the result was {} bytes]"


class Rendered(msgspec.Struct):
    """A result as it is stored. `read_rendered` gives its `content` and `value` back."""

    content: str | None
    """None where the value's JSON is the content."""
    value: bytes
    """JSON, or b"" where the content is the value."""
    truncated: bool = False
    media: tuple[Media, ...] = ()

    def __iter__(self) -> Any:
        return iter((self.content, self.value, self.truncated))


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """Return this from a tool to give the model one text and the caller another value."""

    content: str
    value: Any = None
    truncated: bool = False
    media: Sequence[Media] = ()
    """A note for each follows the content."""


def to_wire(value: Any) -> bytes:
    """Any value as JSON. The tool has run by now, so an odd value becomes text, never a failure."""
    try:
        return to_json(value, inf_nan_mode="strings", fallback=str)
    except Exception:
        # Lone surrogates, bytes that aren't text, cycles.
        with suppress(Exception):
            text = json.dumps(value, default=str, ensure_ascii=False).encode(errors="replace")
            return to_json(from_json(text), inf_nan_mode="strings")
        return to_json(reprlib.repr(value).encode(errors="replace").decode())


def portable(value: Any) -> Any:
    """A plain copy that renders as `value` does."""
    if isinstance(value, ToolOutput):
        return ToolOutput(value.content, portable(value.value), value.truncated)
    return value if isinstance(value, str) else json.loads(to_wire(value))


def masked_json(value: Any, secrets: tuple[str, ...]) -> bytes:
    """`value` as JSON, without secrets."""
    encoded = to_wire(value)
    if secrets and any(to_wire(secret)[1:-1] in encoded for secret in secrets):
        return to_wire(mask_value(json.loads(encoded), secrets))
    return encoded


def render(value: Any, secrets: tuple[str, ...], limit: int) -> Rendered:
    """Mask, then cut to `limit` bytes, so that a cut never leaves half a secret."""
    if value is None:
        return Rendered("", b"null")
    if isinstance(value, Media):
        return Rendered(value.note, b"", media=(value,))
    if isinstance(value, ToolOutput):
        media = tuple(value.media)
        content, _, cut = render(
            "\n".join(filter(None, [str(value.content), *(m.note for m in media)])), secrets, limit
        )
        encoded = b"" if value.value is value.content else masked_json(value.value, secrets)
        return (
            Rendered(content, b"null", True, media)
            if len(encoded) > limit
            else Rendered(content, encoded, cut or value.truncated, media)
        )
    if isinstance(value, str):
        encoded = mask_text(value, secrets).encode(errors="replace")
    else:
        encoded = masked_json(value, secrets)
        if len(encoded) <= limit:
            return Rendered(None, encoded)
    if len(encoded) <= limit:
        return Rendered(encoded.decode(), b"")
    mark = _CUT.format(len(encoded))
    return Rendered(encoded[: max(0, limit - len(mark))].decode(errors="ignore") + mark, b"", True)


def read_rendered(content: str | None, encoded: bytes | msgspec.Raw) -> tuple[str, Any]:
    """A result's `content` and `value`, from what `render` gave."""
    if not len(encoded):
        return content or "", content
    if content is None:
        content = str(encoded, "utf-8")
    try:
        return content, msgspec.json.decode(encoded)
    except (msgspec.DecodeError, RecursionError):  # An integer of thousands of digits, say.
        return content, content
