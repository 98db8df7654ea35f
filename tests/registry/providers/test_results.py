"""Results in each provider's shape, held against its SDK's types."""

import base64
import json
import re

import pytest
from anthropic.types import ToolResultBlockParam
from google.genai import types as gemini
from openai.types.chat import ChatCompletionFunctionMessageParam, ChatCompletionToolMessageParam
from openai.types.responses import ResponseCustomToolCallOutputParam
from openai.types.responses.response_input_item_param import FunctionCallOutput

from tests.registry.providers.sdks import assert_converse_takes, assert_typed, bedrock_model
from toolfleet import Results, ToolResult
from toolfleet_registry.media import File, Image
from toolfleet_registry.providers.calls import read_calls

PNG = Image(b"\x89PNG\xff\xfe\xfb", "image/png")
PDF = File(b"%PDF-\xff", "application/pdf", name="Q1_report  (final).pdf")
JSON = File(b'{"a": 1}', "application/json")
UNREADABLE = (Image(b"II*", "image/tiff"), File(b"PK", "application/zip"))


def results(*each):
    return Results(list(each), {}, [], "batch")


def answering(source):
    return results(*(ToolResult(c.id, c.name, "ok", "done", kind=c.kind) for c in read_calls(source)))


MIXED = results(
    ToolResult("a", "chart", "ok", "Here.", media=(PNG, PDF, JSON, *UNREADABLE)),
    ToolResult("b", "chart", "ok", "Only notes.", index=1, media=UNREADABLE),
    ToolResult("c", "chart", "error", "Error: no data", index=2),
    ToolResult("d", "chart", "ok", "", index=3),
)


def test_chat_gets_the_text():
    for message, result in zip(MIXED.to_openai(), MIXED, strict=True):
        assert_typed(message, ChatCompletionToolMessageParam)
        assert (message["tool_call_id"], message["content"]) == (result.id, result.content)


def test_responses_gets_the_media_that_it_takes():
    for item in (items := MIXED.to_responses()):
        assert_typed(item, FunctionCallOutput)
    text, image, pdf, data = items[0]["output"]
    assert (text["text"], pdf["filename"], data["filename"]) == ("Here.", PDF.name, "file.json")
    assert image["image_url"] == f"data:image/png;base64,{base64.b64encode(PNG.data).decode()}"
    assert items[1]["output"] == "Only notes."


def test_anthropic_gets_the_media_that_it_takes():
    [message] = MIXED.to_anthropic()
    for block in message["content"]:
        assert_typed(block, ToolResultBlockParam)
    _, image, pdf, data = message["content"][0]["content"]
    assert [base64.b64decode(each["source"]["data"]) for each in (image, pdf)] == [PNG.data, PDF.data]
    assert (pdf["title"], data["source"]["data"]) == (PDF.name, '{"a": 1}')
    assert [block["is_error"] for block in message["content"]] == [False, False, True, False]


def test_gemini_gets_the_media_that_it_takes():
    [turn] = MIXED.to_gemini()
    first, second, third, _ = (part.function_response for part in gemini.Content.model_validate(turn).parts)
    assert [part.inline_data.data for part in first.parts] == [PNG.data, PDF.data, JSON.data]
    assert (second.parts, third.response) == (None, {"error": "Error: no data"})


def test_bedrock_gets_the_media_that_it_takes_and_no_blank_text():
    assert_converse_takes(messages=MIXED.to_bedrock())
    first, _, failed, empty = (block["toolResult"] for block in MIXED.to_bedrock()[0]["content"])
    _, image, *documents = first["content"]
    assert image == {"image": {"format": "png", "source": {"bytes": PNG.data}}}
    formats = [each["document"]["format"] for each in documents]
    assert formats == ["pdf", "txt"] and set(formats) < set(bedrock_model().shape_for("DocumentFormat").enum)
    assert (first["status"], failed["status"]) == ("success", "error")
    assert empty["content"][0]["text"].strip()


def test_bedrocks_document_names_are_legal_and_never_repeat():
    twice = results(*(ToolResult(id, "report", "ok", "Here.", media=(PDF, PDF)) for id in "ab"))
    blocks = [
        each for block in twice.to_bedrock()[0]["content"] for each in block["toolResult"]["content"][1:]
    ]
    names = {block["document"]["name"] for block in blocks}
    assert len(names) == 4
    assert all(re.fullmatch(r"( ?[a-zA-Z0-9()\[\]-])+", name) for name in names)


def test_a_custom_tool_call_gets_a_custom_output_even_when_it_is_cut_off():
    call = {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "SELECT"}
    for source in ([call], {"status": "incomplete", "output": [call]}):
        [item] = answering(source).to_responses()
        assert_typed(item, ResponseCustomToolCallOutputParam)


def test_the_reply_names_the_program_or_toolset_that_the_call_did():
    caller = {"type": "program", "caller_id": "call:9"}
    [item] = answering(
        {"type": "function_call", "call_id": "a", "name": "f", "caller": caller}
    ).to_responses()
    assert_typed(item, FunctionCallOutput)
    assert item["caller"] == caller
    [message] = answering(
        {"type": "tool_use", "id": "a", "name": "f", "toolset_name": "browser"}
    ).to_anthropic()
    assert message["content"][0]["toolset_name"] == "browser"


def test_a_legacy_function_call_gets_a_function_message():
    [message] = answering(
        {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}
    ).to_openai()
    assert_typed(message, ChatCompletionFunctionMessageParam)


@pytest.mark.parametrize("provider", ["openai", "responses", "anthropic", "gemini", "bedrock"])
def test_no_results_make_no_message(provider):
    assert getattr(results(), f"to_{provider}")() == []


def test_a_result_with_media_is_plain_json():
    [first, *_] = dicts = MIXED.to_dicts()
    assert json.loads(json.dumps(dicts)) == dicts
    assert base64.b64decode(first["media"][0]["data"]) == PNG.data
