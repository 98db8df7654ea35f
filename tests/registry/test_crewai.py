"""CrewAI pins an older MCP SDK, so these tests run in an environment of their own."""

import os

import pytest
from pydantic import BaseModel, Field

from tests.registry.batches import call, result_of
from toolfleet import execute_tool_calls
from toolfleet_registry.tools.adapters import adapt_tool, from_crewai_tool


@pytest.fixture
def crew(monkeypatch, tmp_path):
    for name in ("TELEMETRY", "TRACKING", "VERSION_CHECK"):
        monkeypatch.setenv(f"CREWAI_DISABLE_{name}", "true")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("CREWAI_TRACING_ENABLED", "false")
    monkeypatch.setenv("CREWAI_STORAGE_DIR", os.fspath(tmp_path))
    return pytest.importorskip("crewai.tools")


async def test_a_subclass_keeps_its_schema_and_gets_keywords(crew):
    class Order(BaseModel):
        amount: int = Field(description="In cents.")

    class Refund(crew.BaseTool):
        name: str = "Refund order"
        description: str = "Refund an order."
        args_schema: type[BaseModel] = Order

        def _run(self, amount):
            return {"refunded": amount}

    tool = adapt_tool(Refund(), approver=lambda name, args: args["amount"] <= 100)
    assert (tool.description, tool.parameters()) == ("Refund an order.", Order.model_json_schema())
    assert not tool.stoppable
    calls = [call(tool.name, amount="5"), call(tool.name, amount="500"), call(tool.name)]
    small, large, missing = await execute_tool_calls(calls, [tool])
    assert small == '{"refunded":5}'
    assert "not approved" in large
    assert "amount: Field required" in missing


async def test_decorated_sync_async_and_structured_tools_run(crew):
    @crew.tool("double")
    def double(n: int) -> int:
        """Double a number."""
        return 2 * n

    @crew.tool("negate")
    async def negate(n: int) -> int:
        """Negate a number."""
        return -n

    tools = [
        from_crewai_tool(double),
        adapt_tool(negate),
        adapt_tool(double.to_structured_tool(), name="old"),
    ]
    assert await execute_tool_calls([call(tool.name, n=4) for tool in tools], tools) == ["8", "-4", "8"]


async def test_a_reported_failure_is_an_error(crew):
    @crew.tool("once", max_usage_count=1)
    def once() -> str:
        """Work once."""
        return "done"

    tools = [adapt_tool(once)]
    assert (await result_of(tools, call("once"))).content == "done"
    again = await result_of(tools, call("once"), retries=2)
    assert (again.status, again.attempts) == ("error", 1)
    assert "usage limit" in again.content
