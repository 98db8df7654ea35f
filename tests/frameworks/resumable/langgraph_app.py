from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from toolfleet.frameworks.langchain import afleet_tools

THREAD = {"configurable": {"thread_id": "1"}}


async def advance(fleet, folder, calls, say_yes=False, **options):
    def model(state):
        asked = AIMessage("", tool_calls=[{"id": i, "name": n, "args": a} for i, n, a in calls])
        return {"messages": [asked if len(state["messages"]) == 1 else AIMessage("done")]}

    tools = await afleet_tools(fleet, identity="customer-7", **options)
    graph = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    async with AsyncSqliteSaver.from_conn_string(str(folder / "threads.db")) as saver:
        resume = Command(resume=True) if say_yes else None
        given = resume if await saver.aget_tuple(THREAD) else {"messages": ["hi"]}
        state = await graph.compile(saver).ainvoke(given, THREAD, durability="sync")
    if "__interrupt__" in state:
        return [each.value for each in state["__interrupt__"]]
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]
