"""Anthropic's Messages API.

The source of the shapes is the SDK's `anthropic.types`. Toolsets, refusals and fallbacks are treated as by
the SDK's tool runner.
"""

import base64
import re
from collections.abc import Iterable
from typing import Any

from toolfleet_registry.media import File, Media
from toolfleet_registry.providers.documents import text_of
from toolfleet_registry.providers.rules import SchemaRules
from toolfleet_registry.providers.shapes import CallShape, Fields, ReplyShape
from toolfleet_registry.tool_result import ToolResult

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def _kind(call: Fields) -> str:
    return f"tool_use:{toolset}" if (toolset := call.get("toolset_name")) else ""


CALLS = (CallShape(type="tool_use", namespace="toolset_name", kind=_kind),)
REPLY = ReplyShape(
    holders=("content",),
    stop_fields=("stop_reason",),
    cut_off=("max_tokens", "model_context_window_exceeded", "server_timeout"),
    withdrawn=("refusal", "schema_enforcement_failed"),
)

INTERRUPTION = "fallback"
"""The block at which another model took over. The block before it may be unfinished."""

# The source is the API's own error, "Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'".
RULES = SchemaRules(argument_name=re.compile(r"[a-zA-Z0-9_.-]{1,64}"))


def is_unfinished(source: Any, message: Fields) -> bool:
    """Whether this is what a stream had gathered when it broke off. The SDK guesses at unfinished JSON."""
    sent = getattr(source, "model_fields_set", message)
    return message.get("type") == "message" and "stop_reason" in sent and message["stop_reason"] is None


def offer(functions: list[dict[str, Any]]) -> list[Any]:
    return [
        {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
        for each in functions
    ]


def reply(results: Iterable[ToolResult]) -> list[Any]:
    blocks = [_result_block(result) for result in results]
    return [{"role": "user", "content": blocks}] if blocks else []


def _result_block(result: ToolResult) -> dict[str, Any]:
    # An error may hold only text.
    media = [block for medium in result.media if result.ok and (block := _media_block(medium))]
    content = [{"type": "text", "text": result.content}, *media] if media else result.content
    block = {"type": "tool_result", "tool_use_id": result.id, "content": content, "is_error": not result.ok}
    toolset = result.kind.partition(":")[2]
    return {**block, "toolset_name": toolset} if toolset else block


def _media_block(medium: Media) -> dict[str, Any] | None:
    if medium.media_type in _IMAGES:
        return {"type": "image", "source": _base64_source(medium)}
    if medium.media_type == "application/pdf":
        source = _base64_source(medium)
    elif text := text_of(medium):
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        return None
    title = {"title": medium.name} if isinstance(medium, File) and medium.name else {}
    return {"type": "document", "source": source, **title}


def _base64_source(medium: Media) -> dict[str, str]:
    return {"type": "base64", "media_type": medium.media_type, "data": base64.b64encode(medium.data).decode()}
