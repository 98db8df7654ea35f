"""A replayed call runs once. Two calls that only look alike both run."""

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic_ai import ModelMessagesTypeAdapter

from tests.frameworks import drivers
from tests.frameworks.waiting import eventually
from toolfleet.frameworks.langchain import fleet_tools
from toolfleet.frameworks.replays import Repeats

EMAIL = ("call_0", "send_email", {"to": "customer-7"})
THREAD = {"configurable": {"thread_id": "1"}}


# Pydantic AI itself refuses a response that holds one id twice, so there ids repeat only across turns.
@pytest.mark.parametrize(
    ("agent", "twin_id"),
    [(drivers.langgraph, "call_0"), (drivers.pydantic, "call_1")],
    ids=["langgraph", "pydantic"],
)
async def test_a_model_that_reuses_an_id_gets_every_call_run(agent, twin_id, fleet, served):
    for _ in range(2):
        await agent(fleet, [EMAIL, (twin_id, *EMAIL[1:])], [EMAIL], [EMAIL])
    assert served.entries() == ["email customer-7"] * 8


@pytest.mark.parametrize("setback", ["interrupt", "retry"])
def test_a_langgraph_node_that_runs_again_does_not_repeat_its_calls(setback, fleet, served):
    (send,) = [tool for tool in fleet_tools(fleet) if tool.name == "send_email"]
    executions = []

    def node(state):
        executions.append([send.invoke({"to": "customer-7"}), send.invoke({"to": "customer-7"})])
        if setback == "interrupt":
            interrupt("go on?")
        elif len(executions) == 1:
            raise ConnectionError

    graph = StateGraph(MessagesState).add_node(node, retry_policy=RetryPolicy(0.001, jitter=False))
    graph = graph.add_edge(START, "node").compile(InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    if setback == "interrupt":
        graph.invoke(Command(resume="yes"), THREAD)
    assert executions == [["sent to customer-7"] * 2] * 2
    assert served.entries() == ["email customer-7"] * 2


async def test_a_langgraph_thread_resumed_after_a_failed_step_gets_the_first_result(fleet, served):
    failures = [RuntimeError("the process died")]

    @tool
    async def fragile():
        """Fail once, after the email has gone."""
        await eventually(served.entries)
        if failures:
            raise failures.pop()
        return "fine"

    graph = drivers.graph_of(
        [*fleet_tools(fleet), fragile], [[EMAIL, ("f", "fragile", {})]], checkpointer=InMemorySaver()
    )
    with pytest.raises(RuntimeError):
        await graph.ainvoke({"messages": ["hi"]}, THREAD)
    assert drivers.answers_in(await graph.ainvoke(None, THREAD)) == [
        ("sent to customer-7", False),
        ("fine", False),
    ]
    assert served.entries() == ["email customer-7"]


async def test_a_pydantic_ai_run_resumed_from_its_history_gets_the_first_result(fleet, served):
    agent = drivers.pydantic_agent(fleet, [[EMAIL]], {})
    stored = ModelMessagesTypeAdapter.dump_json((await agent.run("hi", deps="customer-7")).all_messages()[:2])
    resumed = await agent.run(
        message_history=ModelMessagesTypeAdapter.validate_json(stored), deps="customer-7"
    )
    assert drivers.returns_in(resumed) == [("sent to customer-7", False)]
    assert served.entries() == ["email customer-7"]


def test_an_execution_whose_count_was_forgotten_gets_no_key():
    repeats = Repeats(remembered=1)
    assert [repeats.number("a", 1.0, 1), repeats.number("a", 1.0, 1)] == ["a-0", "a-1"]
    assert repeats.number("b", 2.0, 1) == "b-0"
    assert repeats.number("a", 1.0, 1) is None
