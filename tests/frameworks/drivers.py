"""Each framework's own agent loop, with a model that makes the given turns of calls and then stops.

A driver returns the schemas that the model was offered, and the (text, failed) of each call.
"""

import asyncio
import os

import agents
import pydantic_ai
from agents import testing
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.models.function import FunctionModel

from toolfleet.frameworks import langchain, openai_agents
from toolfleet.frameworks.pydantic_ai import FleetToolset
from toolfleet_broker.client.connections import client_for


def listener_of(fleet):
    """Its `waiters` show that a run on this loop has begun to wait."""
    return client_for(fleet.settings).listener


def one_node(node, checkpointer, **options):
    graph = StateGraph(MessagesState).add_node("node", node, **options)
    return graph.add_edge(START, "node").compile(checkpointer)


def graph_of(tools, turns, **compiling):
    replies = [
        AIMessage("", tool_calls=[{"id": i, "name": n, "args": a} for i, n, a in turn]) for turn in turns
    ]
    model = GenericFakeChatModel(messages=iter([*replies, AIMessage("done")]))
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(**compiling)


def answers_in(state):
    return [(m.content, m.status == "error") for m in state["messages"] if isinstance(m, ToolMessage)]


async def langgraph(fleet, *turns, user="customer-7", blocking=False):
    tools = langchain.fleet_tools(fleet, identity=lambda config: config["configurable"]["user"])
    graph, start = graph_of(tools, turns), ({"messages": ["hi"]}, {"configurable": {"user": user}})
    state = await (asyncio.to_thread(graph.invoke, *start) if blocking else graph.ainvoke(*start))
    offered = [convert_to_openai_tool(tool)["function"] for tool in tools]
    return {tool["name"]: tool["parameters"] for tool in offered}, answers_in(state)


async def langgraph_blocking(fleet, *turns, user="customer-7"):
    return await langgraph(fleet, *turns, user=user, blocking=True)


def pydantic_agent(fleet, turns, offered):
    replies = iter([[pydantic_ai.ToolCallPart(n, a, i) for i, n, a in turn] for turn in turns])

    async def model(messages, info):
        offered.update({tool.name: tool.parameters_json_schema for tool in info.function_tools})
        return pydantic_ai.ModelResponse(next(replies, [pydantic_ai.TextPart("done")]))

    return pydantic_ai.Agent(
        FunctionModel(model), toolsets=[FleetToolset(fleet, identity=lambda ctx: ctx.deps)]
    )


def returns_in(run):
    parts = [part for message in run.all_messages() for part in message.parts]
    return [(part.content, part.outcome == "failed") for part in parts if part.part_kind == "tool-return"]


async def pydantic(fleet, *turns, user="customer-7"):
    offered = {}
    return offered, returns_in(await pydantic_agent(fleet, turns, offered).run("hi", deps=user))


async def openai(fleet, *turns, user="customer-7"):
    steps = [[testing.function_call(n, a, call_id=i) for i, n, a in turn] for turn in turns]
    model = testing.ScriptedModel([*steps, [testing.assistant_message("done")]])
    tools = openai_agents.fleet_tools(fleet, identity=lambda ctx: ctx.context, session_id=os.urandom(8).hex())
    await agents.Runner.run(agents.Agent("shop", model=model, tools=tools), "hi", context=user)
    last = model.calls[-1]
    outputs = [item["output"] for item in last.input if item.get("type") == "function_call_output"]
    # This SDK has no mark for a failed call.
    return {tool.name: tool.params_json_schema for tool in last.tools}, [(text, None) for text in outputs]
