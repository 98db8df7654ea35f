import pytest
from mcp import types

from tests.registry.batches import call, result_of
from toolfleet import ToolfleetError, execute_tool_calls
from toolfleet_registry.mcp import mcp_toolset

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Today's weather.", "inputSchema": SCHEMA}


def answering(reply):
    async def caller(name, arguments):
        return reply

    return mcp_toolset([{"name": "ask"}], caller)


@pytest.mark.parametrize(
    "listing", [[WEATHER], {"tools": [WEATHER]}, types.ListToolsResult(tools=[types.Tool(**WEATHER)])]
)
async def test_a_renamed_tool_keeps_its_schema_and_calls_the_servers_name(listing):
    seen = []

    async def caller(name, arguments):
        seen.append((name, arguments))
        return {"content": [{"type": "text", "text": "sun"}, {"type": "text", "text": "wind"}]}

    tool = mcp_toolset(listing, caller)[0].replace(name="sky")
    assert tool.schema()["function"] == {
        "name": "sky",
        "description": "Today's weather.",
        "parameters": SCHEMA,
    }
    good, bad = await execute_tool_calls([call("sky", city="Oslo"), call("sky")], [tool])
    assert good == "sun\nwind"
    assert '"city" is a required property' in bad
    assert seen == [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        ("plain", "plain"),
        ({"content": "a page"}, '{"content":"a page"}'),
        ({"content": []}, ""),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n":1}'),
        ({"content": [{"type": "resource", "resource": {"uri": "note:1", "text": "hello"}}]}, "hello"),
        ({"content": [{"type": "resource_link", "uri": "note:1", "name": "n"}]}, "[resource_link note:1]"),
        ({"isError": True}, "Error: ToolError: the MCP server gave no reason"),
    ],
)
async def test_a_reply_becomes_text_for_the_model(reply, content):
    assert (await result_of(answering(reply), call("ask"))).content == content


@pytest.mark.parametrize("listing", [[{}], ["weather"], WEATHER, {"tools": [WEATHER], "nextCursor": "2"}])
def test_a_bad_or_partial_listing_is_refused(listing):
    with pytest.raises(ToolfleetError, match="tools/list"):
        mcp_toolset(listing, print)


def test_process_is_refused_rather_than_ignored():
    with pytest.raises(ValueError, match="process=True"):
        mcp_toolset([WEATHER], print, process=True)
