"""Which items of a reply run, judged by walking each SDK's own types, so that a new release shows up here."""

import json
from typing import Annotated, get_args, get_origin, get_type_hints

import pytest
from anthropic.types import ContentBlock, Message
from anthropic.types.beta import BetaContentBlock, BetaStopReason
from google.genai import types as gemini
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.messages import ContentBlock as LangChainBlock
from openai.types.chat import ChatCompletion, ChatCompletionMessageToolCallUnion
from openai.types.chat.chat_completion import Choice
from openai.types.responses import Response, ResponseOutputItem, ResponseStatus

from tests.registry.providers.sdks import bedrock_model
from toolfleet_registry.providers.calls import find_calls, read_calls

BEDROCK = bedrock_model()
LIKE_A_CALL = {"id": "c1", "call_id": "c1", "name": "refund", "arguments": "{}"}


def members(union):
    if get_origin(union) is Annotated:
        return members(get_args(union)[0])
    return [each for member in get_args(union) for each in members(member)] or [union]


def problems(source):
    return [call.problem for call in read_calls(source)]


@pytest.mark.parametrize(
    ("union", "calls"),
    [
        (ResponseOutputItem, {"function_call", "custom_tool_call"}),
        (ChatCompletionMessageToolCallUnion, {"function", "custom"}),
        (ContentBlock, {"tool_use"}),
        (BetaContentBlock, {"tool_use"}),
    ],
    ids=["responses", "chat", "anthropic", "anthropic-beta"],
)
def test_of_an_sdks_item_types_only_the_calls_are_read(union, calls):
    read = set()
    for model in members(union):
        [marked] = get_args(model.model_fields["type"].annotation)
        fields = {**LIKE_A_CALL, "type": marked}
        item = model.construct(**fields)
        forms = ([item], [fields], item, {"output": [item]}, {"role": "assistant", "content": [fields]})
        [count] = {len(read_calls(form)) for form in forms}
        read |= {marked} if count else set()
    assert read == calls


def test_of_langchains_blocks_only_the_calls_are_read():
    marks = {mark for block in members(LangChainBlock) for mark in get_args(get_type_hints(block)["type"])}
    read = {mark for mark in marks if read_calls([{"type": mark, "name": "refund", "args": {}}])}
    assert read == {"tool_call", "invalid_tool_call"} < marks


def test_of_geminis_parts_only_the_function_call_is_read():
    read = set()
    for name, field in gemini.Part.model_fields.items():
        inside = {"name": "refund", "args": {}}
        forms = ([{name: inside}], [{field.alias: inside}], [gemini.Part.model_construct(**{name: inside})])
        [count] = {len(read_calls(form)) for form in forms}
        read |= {name} if count else set()
    assert read == {"function_call"}


def test_of_bedrocks_blocks_only_the_tool_use_that_is_ours_is_read():
    inside = {"toolUseId": "c1", "name": "refund", "input": {}}
    assert {name for name in BEDROCK.shape_for("ContentBlock").members if read_calls([{name: inside}])} == {
        "toolUse"
    }
    assert read_calls([{"toolUse": inside | {"type": "server_tool_use"}}]) == []


@pytest.mark.parametrize(
    "source",
    [
        [{**LIKE_A_CALL, "type": "hologram_call"}],
        {"candidates": [{"content": {"parts": [{"hologram": LIKE_A_CALL}]}}]},
        [{"role": "tool", "name": "refund", "tool_call_id": "c1", "content": "done"}],
        [ToolMessage("done", name="refund", tool_call_id="c1")],
        {"promptFeedback": {"blockReason": "SAFETY"}},
        gemini.GenerateContentResponse(prompt_feedback={"block_reason": "SAFETY"}),
        gemini.GenerateContentResponse(candidates=[{"finish_reason": "SAFETY"}]),
        [gemini.Part()],
    ],
)
def test_unknown_items_answers_and_blocked_prompts_hold_no_calls(source):
    assert read_calls(source) == []


def chat_reply(reason):
    calls = [{"id": id, "type": "function", "function": {"name": "refund", "arguments": ""}} for id in "ab"]
    message = {"role": "assistant", "tool_calls": calls}
    return ChatCompletion.construct(choices=[{"finish_reason": reason, "message": message}])


def responses_reply(status):
    calls = [{"type": "function_call", "call_id": id, "name": "refund", "arguments": ""} for id in "ab"]
    return Response.construct(status=status, output=calls)


def anthropic_reply(reason):
    calls = [{"type": "tool_use", "id": id, "name": "refund", "input": {"order_id": "A"}} for id in "ab"]
    return Message.construct(type="message", role="assistant", stop_reason=reason, content=calls)


def gemini_reply(reason):
    parts = [{"function_call": {"id": id, "name": "refund"}} for id in "ab"]
    return gemini.GenerateContentResponse(candidates=[{"finish_reason": reason, "content": {"parts": parts}}])


def bedrock_reply(reason):
    blocks = [{"toolUse": {"toolUseId": id, "name": "refund", "input": {}}} for id in "ab"]
    return {"stopReason": reason, "output": {"message": {"role": "assistant", "content": blocks}}}


def langchain_reply(metadata):
    return AIMessage(
        "", tool_calls=[{"id": id, "name": "refund", "args": {}} for id in "ab"], response_metadata=metadata
    )


@pytest.mark.parametrize(
    ("reply", "reasons", "finished"),
    [
        (
            chat_reply,
            get_args(Choice.model_fields["finish_reason"].annotation),
            {"stop", "tool_calls", "function_call"},
        ),
        (responses_reply, get_args(ResponseStatus), {"completed", "queued"}),
        (
            anthropic_reply,
            get_args(BetaStopReason),
            {"end_turn", "stop_sequence", "tool_use", "pause_turn", "compaction"},
        ),
        (
            gemini_reply,
            [reason.value for reason in gemini.FinishReason],
            {"STOP", "FINISH_REASON_UNSPECIFIED"},
        ),
        (bedrock_reply, BEDROCK.shape_for("StopReason").enum, {"end_turn", "tool_use", "stop_sequence"}),
    ],
)
def test_of_an_sdks_stop_reasons_only_the_finished_let_the_last_call_run(reply, reasons, finished):
    assert {reason for reason in reasons if problems(reply(reason))[-1] is None} == finished


@pytest.mark.parametrize(
    "reply",
    [
        chat_reply("length"),
        chat_reply("length").choices[0],
        responses_reply("incomplete"),
        anthropic_reply("max_tokens"),
        anthropic_reply("model_context_window_exceeded").to_dict(),
        gemini_reply("MAX_TOKENS"),
        gemini_reply("MAX_TOKENS").model_dump(mode="json", by_alias=True),
        bedrock_reply("max_tokens"),
        langchain_reply({"finish_reason": "length"}),
        langchain_reply({"stop_reason": "max_tokens"}),
        langchain_reply({"stopReason": "max_tokens"}),
        langchain_reply({"finish_reason": "MAX_TOKENS"}),
    ],
)
def test_the_token_limit_voids_the_last_call_alone(reply):
    whole, cut = read_calls(reply)
    assert (whole.id, whole.problem, cut.id, cut.name) == ("a", None, "b", "refund")
    assert "cut off" in cut.problem
    assert read_calls(find_calls(reply)) == [whole, cut]


def test_a_call_is_whole_if_the_model_went_on_after_it():
    reply = anthropic_reply("max_tokens").to_dict()
    reply["content"].append({"type": "text", "text": "And th"})
    assert problems(reply) == [None, None]


def test_no_call_of_a_refused_reply_runs():
    assert all("refusal" in problem for problem in problems(anthropic_reply("refusal")))


@pytest.mark.parametrize(
    "source",
    [
        [{**LIKE_A_CALL, "type": "function_call", "status": "incomplete"}],
        [{**LIKE_A_CALL, "type": "function_call", "status": "in_progress"}],
        [{"functionCall": {"name": "refund", "args": {}, "willContinue": True}}],
        [{"type": "tool_use", "id": "c1", "name": "refund", "input": {}}, {"type": "fallback"}],
        AIMessage(
            "",
            invalid_tool_calls=[{"name": "refund", "args": "{"}],
            response_metadata={"finish_reason": "length"},
        ),
    ],
)
def test_a_call_that_is_marked_unfinished_is_invalid(source):
    [problem] = problems(source)
    assert "cut off" in problem


def test_langchains_guess_at_unfinished_json_does_not_run():
    streamed = AIMessageChunk(
        "", tool_call_chunks=[{"id": "a", "name": "refund", "args": '{"order": "A", "amou'}]
    )
    assert streamed.tool_calls[0]["args"] == {"order": "A"}
    assert "not valid JSON" in problems(streamed)[0]
    assert "could not be read" in problems(AIMessage("", invalid_tool_calls=[{"name": "refund"}]))[0]


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ({"type": "function_call", "namespace": "crm"}, "crm.refund"),
        ({"type": "function_call", "namespace": "refund"}, "refund"),
        ({"type": "tool_use", "toolset_name": "browser"}, "browser.refund"),
    ],
)
def test_a_namespace_is_part_of_the_tools_name(call, name):
    assert read_calls([LIKE_A_CALL | call])[0].name == name


@pytest.mark.parametrize(("text", "arguments"), [("SELECT 1", {"input": "SELECT 1"}), ('{"a": 1}', {"a": 1})])
def test_a_custom_tools_text_is_its_input_unless_it_is_an_object(text, arguments):
    inside = {"name": "sql", "input": text}
    calls = read_calls([{"type": "custom_tool_call", **inside}, {"type": "custom", "custom": inside}])
    assert [json.loads(call.arguments) for call in calls] == [arguments, arguments]


def test_what_a_broken_stream_had_gathered_does_not_run():
    block = {"type": "tool_use", "id": "a", "name": "refund", "input": {"order_id": "A"}}
    gathered = Message.model_construct(type="message", content=[block, dict(block)], stop_reason=None)
    for source in (gathered, dict(gathered)):
        whole, unfinished = problems(source)
        assert whole is None and "unfinished stream" in unfinished


@pytest.mark.parametrize(
    "reply",
    [
        {"message": {"tool_calls": [{"function": LIKE_A_CALL}]}, "done_reason": "length"},
        {"message": {"tool_calls": [{"function": LIKE_A_CALL}]}, "finish_reason": "model_length"},
        {"message": {"tool_calls": [{"function": LIKE_A_CALL}]}, "finish_reason": "error"},
        {
            "content": {"parts": [{"functionCall": {"name": "refund"}}, {"text": ""}]},
            "finishReason": "MAX_TOKENS",
        },
    ],
)
def test_other_ways_to_say_that_a_reply_was_cut_off_are_understood(reply):
    [problem] = problems(reply)
    assert "cut off" in problem
