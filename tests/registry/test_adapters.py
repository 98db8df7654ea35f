import threading
from types import SimpleNamespace
from typing import Annotated

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, field_validator

from tests.registry.batches import call, result_of
from toolfleet import FunctionTool, execute_tool_calls
from toolfleet_registry.tools.adapters import adapt_tool, from_crewai_tool, from_langchain_tool


@tool(parse_docstring=True)
def add(a: int, b: int = 1) -> dict:
    """Add numbers.

    Args:
        a: The first.
        b: The second.
    """
    return {"sum": a + b}


async def test_a_langchain_tool_keeps_its_name_schema_and_value():
    adapted, own = adapt_tool(add), convert_to_openai_tool(add)["function"]
    assert (adapted.name, adapted.description) == (own["name"], own["description"])
    assert adapted.parameters()["required"] == own["parameters"]["required"]
    assert adapted.parameters()["properties"]["a"]["description"] == "The first."
    assert (await result_of([adapted], call("add", a="2"))).value == {"sum": 3}


@pytest.mark.parametrize(
    ("arguments", "problem"), [({}, "a: Field required"), ({"a": 1, "c": 2}, "c: unknown argument")]
)
async def test_bad_arguments_are_invalid(arguments, problem):
    result = await result_of([adapt_tool(add)], call("add", **arguments))
    assert result.status == "invalid" and problem in result.content


async def test_the_approver_sees_what_the_tool_gets():
    class Payment(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def from_euros(cls, value):
            return value * 100

    seen = []
    pay = StructuredTool.from_function(
        lambda cents: cents, name="pay", description="Pay.", args_schema=Payment
    )
    gated = adapt_tool(pay, approver=lambda name, args: seen.append(args) is None)
    assert await execute_tool_calls([call("pay", cents="5")], [gated]) == ["500"]
    assert seen == [{"cents": 500}]


async def test_async_tools_run_on_the_loop_and_sync_ones_outside_its_executor():
    def thread():
        return threading.current_thread().name

    class Sync(BaseTool):
        name: str = "subclass"
        description: str = ""

        def _run(self, label: str = ""):
            return thread()

    class Async(Sync):
        name: str = "async_subclass"

        async def _arun(self, label: str = ""):
            return thread()

    async def coroutine():
        return thread()

    function = StructuredTool.from_function(thread, description="Sync.")
    both = StructuredTool.from_function(thread, coroutine, name="both", description="Both.")
    tools = [adapt_tool(item) for item in (function, Sync(), both, Async())]
    contents = await execute_tool_calls([call(item.name) for item in tools], tools)
    assert contents == ["toolfleet-tool", "toolfleet-tool", thread(), thread()]
    assert [item.stoppable for item in tools] == [False, False, True, True]


async def test_injected_parameters_are_hidden_filled_and_never_the_calls_to_set():
    @tool
    def whoami(
        config: RunnableConfig,
        call_id: Annotated[str, InjectedToolCallId],
        role: Annotated[str, InjectedToolArg] = "guest",
    ) -> str:
        """Say who calls."""
        return f"{config['configurable']['ctx'].identity} {call_id} {role}"

    tools = [adapt_tool(whoami)]
    assert tools[0].parameters()["properties"] == {}
    assert (await result_of(tools, {"id": "c1", "name": "whoami"}, identity="u1")).content == "u1 c1 guest"
    assert (await result_of(tools, call("whoami", role="admin"))).status == "invalid"


async def test_artifacts_and_handled_errors_are_kept():
    @tool(response_format="content_and_artifact")
    def rows(table: str):
        """List rows."""
        if table != "orders":
            raise ToolException("no such table")
        return "2 rows", [1, 2]

    rows.handle_tool_error = True
    found = await result_of([adapt_tool(rows)], call("rows", table="orders"))
    missing = await result_of([adapt_tool(rows)], call("rows", table="x"))
    assert (found.content, found.value) == ("2 rows", [1, 2])
    assert (missing.status, missing.content) == ("error", "Error: ToolError: no such table")


async def test_single_input_and_json_schema_tools_work():
    schema = {"type": "object", "properties": {"type": {"type": "string"}}, "required": ["type"]}
    raw = StructuredTool(name="raw", description="", args_schema=schema, func=lambda **kwargs: kwargs)
    tools = [adapt_tool(Tool("upper", lambda text: text.upper(), "Shout.")), adapt_tool(raw)]
    assert tools[1].parameters() == schema
    calls = [call("upper", tool_input="hi"), call("raw", type="tool_call"), call("raw", type=1)]
    upper, echoed, bad = await execute_tool_calls(calls, tools)
    assert (upper, echoed) == ("HI", '{"type":"tool_call"}')
    assert "invalid arguments: type" in bad


async def test_objects_are_told_apart_by_their_methods():
    async def ainvoke(arguments):
        return ["ainvoke", arguments]

    def run(n: int):
        return ["run", n]

    tools = [
        adapt_tool(SimpleNamespace(name="a", invoke=lambda arguments: ["invoke", arguments], run=run)),
        adapt_tool(SimpleNamespace(name="b", invoke=print, ainvoke=ainvoke)),
        adapt_tool(SimpleNamespace(name="c", run=run)),
        adapt_tool(SimpleNamespace(_run=run), name="d"),
    ]
    contents = await execute_tool_calls([call(name, n=1) for name in "abcd"], tools)
    assert contents == ['["invoke",{"n":1}]', '["ainvoke",{"n":1}]', '["run",1]', '["run",1]']
    assert tools[2].parameters()["required"] == ["n"]


@pytest.mark.parametrize(
    ("adapt", "item", "message"),
    [
        (adapt_tool, object(), "neither"),
        (from_langchain_tool, object(), "neither"),
        (from_crewai_tool, object(), "neither"),
        (adapt_tool, StructuredTool, "give an instance"),
        (adapt_tool, FunctionTool(lambda: 1, "one"), "already"),
    ],
)
def test_anything_else_is_a_type_error(adapt, item, message):
    with pytest.raises(TypeError, match=message):
        adapt(item)
