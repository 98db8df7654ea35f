"""Google's Gemini API. The source is the SDK's `google.genai.types`.

Its JSON spells a field in camel case, and its Python objects in snake case.
"""

import base64
from collections.abc import Iterable
from typing import Any

from toolfleet_registry.media import Media
from toolfleet_registry.providers.argument_names import ACCEPTED_BY_ALL
from toolfleet_registry.providers.attachments import MB, MediaRules, before_base64, within_limits
from toolfleet_registry.providers.documents import text_of
from toolfleet_registry.providers.rules import SchemaRules
from toolfleet_registry.providers.shapes import CallShape, Fields, ReplyShape, cut_off, field
from toolfleet_registry.tool_result import ToolResult

_INLINE = ("image/png", "image/jpeg", "image/webp", "application/pdf")


def _spellings(names: str) -> tuple[str, ...]:
    """Each of these words in both cases."""
    snake = names.split()
    camel = [name[0] + name.title().replace("_", "")[1:] for name in snake]
    return tuple(dict.fromkeys(snake + camel))


_CALL_FIELDS = _spellings("function_call")
_STOP_FIELDS = _spellings("finish_reason")
_STREAMING_FIELDS = _spellings("will_continue partial_args")
_SIGNATURE_FIELDS = _spellings("thought_signature")


def _fragment(call: Fields) -> str | None:
    return cut_off("it is one piece of a stream") if any(map(call.get, _STREAMING_FIELDS)) else None


def _is_filler(part: Fields) -> bool:
    """A stream ends with an empty text or a signature."""
    is_signature = {name for name, value in part.items() if value} in ({name} for name in _SIGNATURE_FIELDS)
    return is_signature or part.get("text") == ""


def _stopped_early(candidate: Fields) -> bool:
    """Without a reason it is a piece of a stream, whose calls are whole. Protobuf's number for STOP is 1."""
    has_reason = any(candidate.get(name) not in (None, 0, 1) for name in _STOP_FIELDS)
    return has_reason and bool(field(candidate.get("content"), "parts"))


CALLS = tuple(CallShape(under=name, problem=_fragment) for name in _CALL_FIELDS)
REPLY = ReplyShape(
    holders=("candidates", "parts", "content"),
    alternatives=("candidates",),
    # A blocked prompt's response has no candidates.
    marks=_spellings("prompt_feedback usage_metadata finish_reason"),
    other_parts=_spellings(
        "text thought thought_signature inline_data file_data function_response executable_code "
        "code_execution_result tool_call tool_response audio_transcription media_resolution media_processing "
        "part_metadata video_metadata speech_metadata document_metadata spreadsheet_metadata audio_metadata "
        "image_metadata"
    ),
    stop_fields=_STOP_FIELDS,
    finished=("stop", "finish_reason_unspecified"),
    guesses=(_stopped_early,),
    fillers=(_is_filler,),
    bare_problems=(_fragment,),  # A response's `function_calls` has such calls.
    cut_off=("max_tokens", "continuation", "other"),
    withdrawn=(
        *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor"),
        *("image_safety", "image_prohibited_content", "image_recitation", "image_other", "no_image"),
        *("malformed_function_call", "malformed_response", "unexpected_tool_call", "too_many_tool_calls"),
        *("missing_thought_signature", "escalation", "pup_limited_disabled"),
    ),
)

# The SDK documents the names under `FunctionDeclaration.parameters`, the number of tools under
# `Tool.function_declarations`, and the references under `GenerateContentConfig.response_json_schema`.
# For tools, the API's own error is "ref loops are only supported if they include optional ... values".
# A required name without a property gets the error "property is not defined".
# Vertex AI's guide to function calling says "The maximum depth of nested schema is 32".
RULES = SchemaRules(
    argument_name=ACCEPTED_BY_ALL,
    required_needs_property=True,
    references_stand_alone=True,
    required_loops=False,
    most_tools=512,
    deepest=32,
)

# The sources are Firebase's "Supported input files and requirements", for a request of 20 MB, of which 2 are
# left for its text, and Vertex AI's page on each model. Some models and APIs take more.
MEDIA = MediaRules(
    takes=lambda medium: medium.media_type in _INLINE or bool(text_of(medium)),
    total_bytes=before_base64(18 * MB),
    image_bytes=7 * MB,
    most_images=3000,
    most_pages=1000,
)


def offer(functions: list[dict[str, Any]]) -> list[Any]:
    declarations = [
        {"name": each["name"], "description": each["description"], "parametersJsonSchema": each["parameters"]}
        for each in functions
    ]
    return [{"functionDeclarations": declarations}] if declarations else []


def reply(results: Iterable[ToolResult]) -> list[Any]:
    parts = [{"functionResponse": _response(result)} for result in within_limits(results, MEDIA)]
    return [{"role": "user", "parts": parts}] if parts else []


def _response(result: ToolResult) -> dict[str, Any]:
    response: dict[str, Any] = {"id": result.id} if result.id else {}
    response |= {"name": result.name, "response": {"output" if result.ok else "error": result.content}}
    if result.media:
        response["parts"] = [_part(medium) for medium in result.media]
    return response


def _part(medium: Media) -> dict[str, Any]:
    media_type = medium.media_type if medium.media_type in _INLINE else "text/plain"
    return {"inlineData": {"mimeType": media_type, "data": base64.b64encode(medium.data).decode()}}
