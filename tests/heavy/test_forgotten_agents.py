"""An agent or an MCP client comes back for a paused call whose approval and run Redis has forgotten."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import agents
import pydantic_ai
import pytest
from agents import testing
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.prebuilt import ToolNode

from tests.frameworks import drivers
from tests.mcp_serving.clients import listening, over_http
from tests.processes import wait_until
from toolfleet.frameworks import langchain, openai_agents
from toolfleet.frameworks.pydantic_ai import FleetToolset
from toolfleet_registry.errors import ToolfleetError

ARGUMENTS = {"order": "A", "amount": 500}
with_and_without_its_batch = pytest.mark.parametrize("keeps_batch", [True, False])


@pytest.fixture
def fleet(forgetful):
    forgetful.worker()
    forgetful.save()
    return forgetful.fleet


def pay_and_forget(forgetful, keeps_batch):
    if keeps_batch:
        forgetful.save()
    (approval,) = forgetful.fleet.approvals.pending()
    approval.approve(by="desk-1")
    assert forgetful.fleet.batch(approval.batch_id).wait(30)[0].ok
    forgetful.go_back()


@with_and_without_its_batch
def test_a_langgraph_update_does_not_replace_a_call_that_may_have_run(forgetful, fleet, keeps_batch):
    def asking(amount):
        calls = [{"id": "r", "name": "pay", "args": ARGUMENTS | {"amount": amount}}]
        return {"messages": [AIMessage("", tool_calls=calls, id="m")]}

    node = ToolNode(langchain.fleet_tools(fleet, only=["pay"], on_pause="suspend"))
    graph, thread = drivers.one_node(node, InMemorySaver()), {"configurable": {"thread_id": "1"}}
    graph.invoke(asking(500), thread)
    pay_and_forget(forgetful, keeps_batch)
    graph.update_state(thread, asking(400), as_node=START)
    assert "replaces one that may have run" in graph.invoke(None, thread)["messages"][-1].content
    assert not fleet.approvals.pending()


@with_and_without_its_batch
def test_pydantic_ai_can_not_tell_the_model_that_it_was_denied(forgetful, fleet, keeps_batch):
    replies = iter([[pydantic_ai.ToolCallPart("pay", ARGUMENTS, "r")]])
    model = drivers.FunctionModel(
        lambda *_: pydantic_ai.ModelResponse(next(replies, [pydantic_ai.TextPart("done")]))
    )
    toolset, outputs = FleetToolset(fleet, on_pause="suspend"), [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(model, toolsets=[toolset], output_type=outputs)
    history = agent.run_sync("hi").all_messages()
    pay_and_forget(forgetful, keeps_batch)
    denial = pydantic_ai.DeferredToolResults(approvals={"r": pydantic_ai.ToolDenied("Not today.")})
    with pytest.raises(ToolfleetError, match="can't be told that it was denied"):
        agent.run_sync(message_history=history, deferred_tool_results=denial)


@with_and_without_its_batch
def test_openai_agents_tells_the_model_that_a_rejected_call_may_have_run(forgetful, fleet, keeps_batch):
    agents.set_tracing_disabled(True)
    turns = [[testing.function_call("pay", ARGUMENTS, call_id="1")], [testing.assistant_message("done")]]
    tools = openai_agents.fleet_tools(fleet, on_pause="suspend")
    agent = agents.Agent("shop", model=testing.ScriptedModel(turns), tools=tools)
    state = asyncio.run(agents.Runner.run(agent, "hi")).to_state()
    pay_and_forget(forgetful, keeps_batch)
    state.reject(state.get_interruptions()[0], rejection_message="Not today.")
    assert "may have run" in asyncio.run(agents.Runner.run(agent, state)).new_items[-2].output
    assert forgetful.site.entries() == ["pay A 500"]


def ask_over_mcp(site, **settings):
    async def ask():
        fleet = site.fleet(**{"mcp_approval_wait": 0.5} | settings).aio
        async with listening(fleet, owner="o") as url, over_http(url, "auto") as client:
            return (await client.call_tool("pay", ARGUMENTS)).content[0].text

    return asyncio.run(ask())


@pytest.mark.parametrize(
    ("keeps_batch", "mutant"), [(True, None), (False, None), (False, "no_word_of_bookmarks")]
)
def test_an_mcp_client_that_asks_again_hears_that_its_call_may_have_run(forgetful, keeps_batch, mutant):
    forgetful.worker(mutant=mutant)
    forgetful.save()
    assert "has not run yet" in ask_over_mcp(forgetful.site)
    pay_and_forget(forgetful, keeps_batch)
    assert ("may have run" in ask_over_mcp(forgetful.site)) == (mutant is None)


def test_a_result_that_an_mcp_client_has_had_does_not_answer_its_next_call(forgetful, fleet):
    ask_over_mcp(forgetful.site)
    forgetful.approve_as_a_program()
    fleet.batch(fleet.approvals.history()[0].batch_id).wait(30)
    forgetful.save()
    assert ask_over_mcp(forgetful.site) == "paid 500"
    forgetful.go_back()
    assert "waiting for approval" in ask_over_mcp(forgetful.site)


def test_an_mcp_client_is_told_to_ask_again_while_redis_is_away(forgetful, fleet):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask_over_mcp, forgetful.site, mcp_approval_wait=5, connect_timeout=1)
        wait_until(lambda: forgetful.server.client.keys("*:bookmarks:*"))
        looks = calls_of_scripts(forgetful.server)
        wait_until(lambda: answer.done() or calls_of_scripts(forgetful.server) > looks + 10)
        forgetful.server.kill()
        assert "call this tool again" in answer.result(60)


def calls_of_scripts(server):
    return server.client.info("commandstats")["cmdstat_evalsha"]["calls"]
