"""A user's program, which is only type-checked. It must pass strict mypy and pyright."""

from typing import assert_type

from anthropic import Anthropic, AsyncAnthropic
from anthropic.types import MessageParam
from google import genai
from google.genai import types as gemini
from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputParam
from types_boto3_bedrock_runtime import BedrockRuntimeClient
from types_boto3_bedrock_runtime.type_defs import MessageTypeDef

from toolfleet import AsyncBatch, AsyncFleet, Batch, Fleet, Registry, Results, RunContext, ToolResult, tool


@tool
def add(a: int, b: int = 0) -> int:
    return a + b


@tool(timeout=10, retries=2)
async def greet(ctx: RunContext, name: str) -> str:
    return f"{ctx.identity} greets {name}"


registry = Registry([add, greet])
fleet = Fleet(namespace="shop", max_calls=100)


async def tools_keep_their_signatures(ctx: RunContext) -> None:
    assert_type(add(1, b=2), int)
    assert_type(await greet(ctx, "desk-1"), str)


def batches_are_typed() -> None:
    batch = fleet.submit([], timeout=5, identity="customer-7")
    assert_type(batch, Batch)
    assert_type(batch.wait(5), Results)
    assert_type(fleet.run([])[0], ToolResult)
    for result in batch.as_completed():
        assert_type(result.content, str)


def openai_chat(client: OpenAI, messages: list[ChatCompletionMessageParam]) -> None:
    reply = client.chat.completions.create(model="m", messages=messages, tools=fleet.tools("openai"))
    messages += fleet.run(reply).to_openai()


def openai_responses(client: OpenAI, items: ResponseInputParam) -> None:
    reply = client.responses.create(model="m", input=items, tools=fleet.tools("responses"))
    client.responses.create(model="m", previous_response_id=reply.id, input=fleet.run(reply).to_responses())


def anthropic(client: Anthropic, messages: list[MessageParam]) -> None:
    tools = fleet.tools("anthropic")
    reply = client.messages.create(model="m", max_tokens=1, messages=messages, tools=tools)
    results = fleet.run(reply).to_anthropic()
    client.messages.create(model="m", max_tokens=1, messages=[*messages, *results], tools=tools)
    client.beta.messages.create(model="m", max_tokens=1, messages=results, tools=tools)


def google(
    client: genai.Client, contents: list[gemini.Content], reply: gemini.GenerateContentResponse
) -> None:
    config = gemini.GenerateContentConfig(tools=fleet.tools("gemini"))
    client.chats.create(model="m", config=config, history=fleet.run(reply).to_gemini())
    contents += fleet.run(reply).to_gemini()


def bedrock(client: BedrockRuntimeClient, messages: list[MessageTypeDef]) -> None:
    reply = client.converse(modelId="m", messages=messages, toolConfig={"tools": fleet.tools("bedrock")})
    messages += fleet.run(reply).to_bedrock()


async def awaited(client: AsyncAnthropic, messages: list[MessageParam]) -> None:
    async with AsyncFleet(namespace="shop") as fleet:
        tools = await fleet.tools("anthropic")
        reply = await client.messages.create(model="m", max_tokens=1, messages=messages, tools=tools)
        batch = await fleet.submit(reply)
        assert_type(batch, AsyncBatch)
        messages += (await batch.wait()).to_anthropic()
