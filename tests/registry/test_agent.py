import json
import threading
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai import RunContext as AgentContext
from pydantic_ai.models import test as models

from tests.registry.batches import call, result_of
from toolfleet import RunContext, execute_tool_calls
from toolfleet_registry.tools.agent import AgentTool


async def test_a_pydantic_ai_agent_gets_the_prompt_and_the_deps():
    agent = Agent(models.TestModel(), name="stock", deps_type=dict, description="Counts stock.")

    @agent.tool
    def count(ctx: AgentContext[dict]) -> str:
        return f"{ctx.prompt} {ctx.deps['bolts']}"

    tool = AgentTool(agent)
    assert (tool.name, tool.description) == ("call_stock", "Counts stock.")
    calls = [call("call_stock", prompt="Bolts?")]
    [content] = await execute_tool_calls(calls, [tool], ctx=RunContext(deps={"bolts": 12}))
    assert json.loads(content) == {"count": "Bolts? 12"}


async def test_a_structured_output_is_the_value():
    class Grade(BaseModel):
        score: int

    agent = Agent(models.TestModel(custom_output_args={"score": 4}), output_type=Grade)
    assert (await result_of([AgentTool(agent)], call("call_agent", prompt="Grade it"))).value == {"score": 4}


async def test_a_sync_agent_runs_off_the_loop_with_the_context_it_accepts():
    def run(prompt, identity, *, state, session_id="none", temperature=0):
        state["asked"] = prompt
        return [identity, session_id, threading.current_thread() is threading.main_thread()]

    tool, state = AgentTool(SimpleNamespace(run=run), name="ask"), {}
    contents = await execute_tool_calls([call("ask", prompt="hi")], [tool], state=state, ctx=RunContext("u1"))
    assert (contents, state) == (['["u1","none",false]'], {"asked": "hi"})
    assert not tool.stoppable


@pytest.mark.parametrize("arguments", [{}, {"prompt": 1}, {"prompt": "hi", "identity": "admin"}])
async def test_the_prompt_is_the_only_argument(arguments):
    tool = AgentTool(SimpleNamespace(name="a", run=lambda prompt, identity=None: identity))
    assert (await result_of([tool], call("call_a", **arguments))).status == "invalid"


async def test_an_agent_can_be_gated():
    tool = AgentTool(SimpleNamespace(name="a", run=lambda prompt: prompt), approver="deny")
    assert (await result_of([tool], call("call_a", prompt="hi"))).status == "denied"


@pytest.mark.parametrize(
    ("agent", "message"),
    [(object(), "needs a run"), (SimpleNamespace(run=lambda prompt, model: 1), "argument: 'model'")],
)
def test_an_agent_that_cannot_be_called_is_refused(agent, message):
    with pytest.raises(TypeError, match=message):
        AgentTool(agent)
