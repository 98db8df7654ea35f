"""The shapes of a tool call, for the OpenAPI document, so that a generated client has a type for each.

They only describe. A request's calls are read by `toolfleet_registry.providers`, where a bad call gets an
`invalid` result and does not fail the request.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

_Arguments = Annotated[dict[str, Any] | str, Meta(description="An object, or its JSON text.")]


class ToolCall(Struct):
    """A call in toolfleet's own shape."""

    name: str
    arguments: _Arguments | UnsetType = UNSET
    id: Annotated[str, Meta(description="Comes back in the result.")] | UnsetType = UNSET


class OpenAIFunction(Struct):
    name: str
    arguments: str


class OpenAIToolCall(Struct):
    """An item of `message.tool_calls`, from OpenAI's Chat Completions API."""

    id: str
    type: Literal["function"]
    function: OpenAIFunction


class ResponsesFunctionCall(Struct):
    """An item of `output`, from OpenAI's Responses API."""

    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class AnthropicToolUse(Struct):
    """A block of `content`, from Anthropic's Messages API."""

    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class GeminiFunctionCall(Struct):
    name: str
    args: dict[str, Any] | UnsetType = UNSET
    id: str | UnsetType = UNSET


class GeminiPart(Struct, rename="camel"):
    """One of a Gemini candidate's `parts`."""

    function_call: GeminiFunctionCall


class BedrockToolUse(Struct, rename="camel"):
    tool_use_id: str
    name: str
    input: dict[str, Any]


class BedrockBlock(Struct, rename="camel"):
    """A block of `content`, from Amazon Bedrock's Converse API."""

    tool_use: BedrockToolUse


CALL_SHAPES = (ToolCall, OpenAIToolCall, ResponsesFunctionCall, AnthropicToolUse, GeminiPart, BedrockBlock)

_CALL = {"anyOf": [{"$ref": f"#/components/schemas/{shape.__name__}"} for shape in CALL_SHAPES]}

Calls = Annotated[
    Annotated[list[Any], Meta(extra_json_schema={"items": _CALL})] | dict[str, Any],
    Meta(
        description="Tool calls in any provider's shape, or a model's whole response. "
        "A bad call gets an `invalid` result, and the others run.",
        examples=[[{"id": "call_1", "name": "find_order", "arguments": {"order_id": "A-1001"}}]],
    ),
]
