import sqlite3
from types import SimpleNamespace

import pytest

from tests.registry.batches import call, result_of
from toolfleet import AgentTool, adapt_tool, tool


def rows(prompt: str):
    # SQLite refuses to be read from any thread but the one that connected.
    return sqlite3.connect(":memory:").execute("select 1, 2")


async def stream(prompt: str):
    async def one_row():
        yield 1, 2

    return one_row()


@pytest.mark.parametrize(
    "made",
    [
        tool(rows),
        adapt_tool(SimpleNamespace(run=rows)),
        adapt_tool(SimpleNamespace(invoke=rows)),
        AgentTool(SimpleNamespace(run=lambda prompt: SimpleNamespace(output=rows(prompt)))),
        tool(stream),
        tool(lambda prompt: stream(prompt)),
        AgentTool(SimpleNamespace(run=stream)),
    ],
)
async def test_a_lazy_result_is_read_where_the_tool_ran(made):
    result = await result_of({"it": made}, call("it", prompt=""))
    assert result.status == "ok", result.content
    assert result.value in ([[1, 2]], [{"1": 1, "2": 2}])


async def test_execute_gives_the_tools_own_object():
    assert await tool(lambda: range(3)).execute() == range(3)
