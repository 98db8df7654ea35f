"""A `tools/call` reply as a result: text and media for the model, and the whole reply as the value."""

import binascii
from collections.abc import Mapping, Sequence
from typing import Any, cast
from urllib.parse import unquote

import msgspec
from pydantic import BaseModel

from toolfleet_registry.errors import ToolError
from toolfleet_registry.execution.rendering import ToolOutput, to_wire
from toolfleet_registry.masking import mask_bytes
from toolfleet_registry.media import Media, as_media

_LONG_TEXT = 200
"""From this length, a text that a block and the structured content both hold is shown only once."""

_REFERENCE = "[result.media[{}]]"
"""Stands in the value for the base64 of the medium at this position."""

_TEXT_FIELDS = frozenset({"text", "data", "blob", "uri", "mimeType", "name", "title", "description"})

_Block = Mapping[str, Any]


def read_reply(reply: Any, secrets: tuple[str, ...], limit: int) -> Any:
    """What a tool returns for this reply. Anything that is not a reply is returned as it is."""
    reply = as_sent(reply)
    if not isinstance(reply, Mapping) or not (
        isinstance(reply.get("content"), list) or "structuredContent" in reply or "isError" in reply
    ):
        return reply
    content = reply.get("content") or []
    blocks = [_as_block(each) for each in (content if isinstance(content, list | tuple) else [content])]
    structured, failed = reply.get("structuredContent"), reply.get("isError")
    if secrets and (masked := _masked_base64(blocks, secrets)):
        blocks, structured = _replaced(blocks, masked), _replaced(structured, masked)
    lines: list[str] = []
    media: list[Media] = []
    references: dict[str, str] = {}
    for block in blocks:
        if item := _media_of(block):
            references.setdefault(_base64_of(block) or "", _REFERENCE.format(len(media)))
            media.append(item)
        else:
            lines.append(_text_of(block))
    if structured is not None and not _repeats(structured, blocks):
        lines.append(to_wire(_replaced(structured, _bodies(blocks))).decode())
    text = "\n".join(lines)
    only_text = structured is None and all(block.get("type") == "text" for block in blocks)
    value = None if only_text else {"content": blocks, "structuredContent": structured}
    if media and len(to_wire(value)) > limit >= sum(len(item.data) for item in media):
        # Base64 is a third larger than the media, which fit, and many servers send it twice.
        value = _replaced(value, references)
    if failed:
        # Servers report any exception so, also one that came after the tool had acted.
        failure = ToolError(text or "the MCP server gave no reason", value=value, media=media)
        raise failure.with_unknown_effect()
    return text if only_text else ToolOutput(text, value, media=media)


def with_base64(value: Any, media: Sequence[Media]) -> Any:
    """A reply as its server sent it, from a value in which `read_reply` may have referred to the media."""
    encoded = (binascii.b2a_base64(item.data, newline=False).decode() for item in media)
    return _replaced(value, {_REFERENCE.format(position): text for position, text in enumerate(encoded)})


def as_sent(value: Any) -> Any:
    """An SDK object as it is on the wire."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value


def _as_block(sent: Any) -> _Block:
    """What is no block of a known shape is kept as text."""
    block = as_sent(sent)
    body = block.get("resource", block) if isinstance(block, Mapping) else None
    if isinstance(body, Mapping):
        given = {key: body[key] for key in _TEXT_FIELDS.intersection(body) if body[key] is not None}
        if given.keys() & {"text", "data", "blob", "uri"} and all(type(v) is str for v in given.values()):
            return cast(_Block, block)
    return {"type": "text", "text": block if isinstance(block, str) else to_wire(block).decode()}


def _body_of(block: _Block) -> _Block:
    body: _Block = block.get("resource", block)
    return body


def _base64_of(block: _Block) -> str | None:
    body = _body_of(block)
    return body.get("data") or body.get("blob")


def _media_of(block: _Block) -> Media | None:
    if (encoded := _base64_of(block)) is None:
        return None
    try:
        data = binascii.a2b_base64("".join(encoded.split()) + "==")  # Some servers wrap lines, or don't pad.
    except ValueError:
        return None
    body = _body_of(block)
    return as_media(data, body.get("mimeType"), unquote((body.get("uri") or "").rpartition("/")[2]) or None)


def _masked_base64(blocks: list[_Block], secrets: tuple[str, ...]) -> dict[str, str]:
    """What replaces each base64 text that holds a secret, which the masking of results would not see."""
    replacements = {}
    for block in blocks:
        if (item := _media_of(block)) and (masked := mask_bytes(item.data, secrets)) != item.data:
            replacements[_base64_of(block) or ""] = binascii.b2a_base64(masked, newline=False).decode()
    return replacements


def _text_of(block: _Block) -> str:
    body = _body_of(block)
    if body.get("text") is not None:
        return str(body["text"])
    # Base64 would only fill the model's context.
    note = f"[{' '.join(filter(None, (str(block.get('type')), body.get('uri'), body.get('mimeType'))))}]"
    about = [body.get("title") or body.get("name"), body.get("description")]
    return f"{note} {': '.join(filter(None, about))}" if body.get("title") or about[1] else note


def _repeats(structured: Any, blocks: list[_Block]) -> bool:
    """Whether the blocks say all that the structured content does, as the specification advises.

    The SDKs wrap a result that is no object under one key, and send a list as a block for each member.
    """
    forms = [structured]
    if isinstance(structured, Mapping) and len(structured) == 1 and blocks:
        forms += structured.values()
    texts = [_body_of(block).get("text") for block in blocks]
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


def _replaced(value: Any, texts: Mapping[str, str]) -> Any:
    if not texts:
        return value
    if isinstance(value, Mapping):
        return {key: _replaced(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, texts) for item in value]
    return texts.get(value, value) if isinstance(value, str) else value
