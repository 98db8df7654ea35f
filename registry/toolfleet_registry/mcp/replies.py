"""A `tools/call` reply as a result: text and media for the model, and the whole reply as the value."""

import binascii
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import msgspec
from pydantic import BaseModel

from toolfleet_registry.errors import ToolError
from toolfleet_registry.execution.rendering import ToolOutput, to_wire
from toolfleet_registry.media import Media, as_media

_LONG_TEXT = 200
"""From this length, a text that a block and the structured content both hold is shown only once."""

_Block = Mapping[str, Any]


def read_reply(reply: Any) -> Any:
    """What a tool returns for this reply. Anything that is not a reply is returned as it is."""
    reply = as_sent(reply)
    if not isinstance(reply, Mapping) or not (
        isinstance(reply.get("content"), list) or "structuredContent" in reply or "isError" in reply
    ):
        return reply
    blocks = [as_sent(block) for block in reply.get("content") or ()]
    structured, failed = reply.get("structuredContent"), reply.get("isError")
    lines, media = [], []
    for block in blocks:
        if not failed and (item := _media_of(block)):
            media.append(item)
        else:
            lines.append(_text_of(block))
    if structured is not None and not _repeats(structured, blocks):
        lines.append(to_wire(_shortened(structured, _bodies(blocks))).decode())
    text = "\n".join(lines)
    only_text = structured is None and all(block.get("type") == "text" for block in blocks)
    value = None if only_text else {"content": blocks, "structuredContent": structured}
    if failed:
        raise ToolError(text or "the MCP server gave no reason", value=value)
    return text if only_text else ToolOutput(text, value, media=media)


def as_sent(value: Any) -> Any:
    """An SDK object as it is on the wire."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value


def _body_of(block: _Block) -> _Block:
    body: _Block = block.get("resource", block)
    return body


def _base64_of(block: _Block) -> str | None:
    return block.get("data") or _body_of(block).get("blob")


def _media_of(block: _Block) -> Media | None:
    if (encoded := _base64_of(block)) is None:
        return None
    try:
        data = binascii.a2b_base64("".join(encoded.split()) + "==")  # Some servers wrap lines, or don't pad.
    except ValueError:
        return None
    body = _body_of(block)
    return as_media(data, body.get("mimeType"), unquote(body.get("uri", "").rpartition("/")[2]) or None)


def _text_of(block: _Block) -> str:
    body = _body_of(block)
    if "text" in body:
        return str(body["text"])
    # Base64 would only fill the model's context.
    note = f"[{' '.join(filter(None, (block.get('type'), body.get('uri'), body.get('mimeType'))))}]"
    about = [block.get("title") or block.get("name"), block.get("description")]
    return f"{note} {': '.join(filter(None, about))}" if block.get("title") or about[1] else note


def _repeats(structured: Any, blocks: list[_Block]) -> bool:
    """Whether the blocks say all that the structured content does, as the specification advises.

    The SDKs wrap a result that is no object under one key, and send a list as a block for each member.
    """
    forms = [structured]
    if isinstance(structured, Mapping) and len(structured) == 1 and blocks:
        forms += structured.values()
    texts = [block.get("text") for block in blocks]
    for form in forms:
        if (blocks and form == blocks) or any(_spells(text, form) for text in texts):
            return True
        if isinstance(form, list) and len(form) == len(texts) > 0 and all(map(_spells, texts, form)):
            return True
    return False


def _spells(text: str | None, value: Any) -> bool:
    if text is None:
        return False
    try:
        return bool(text == value or msgspec.json.decode(text) == value)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False


def _bodies(blocks: list[_Block]) -> dict[str, str]:
    """What stands in the structured content for each long text or base64 that a block has too."""
    texts = (_body_of(block).get("text") or "" for block in blocks)
    long_texts = {text: "[the text above]" for text in texts if len(text) >= _LONG_TEXT}
    return long_texts | dict.fromkeys(filter(None, map(_base64_of, blocks)), "[the attached data]")


def _shortened(value: Any, notes: Mapping[str, str]) -> Any:
    if not notes:
        return value
    if isinstance(value, Mapping):
        return {key: _shortened(item, notes) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, notes) for item in value]
    return notes.get(value, value) if isinstance(value, str) else value
