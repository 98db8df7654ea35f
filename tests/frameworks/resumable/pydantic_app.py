from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel

from toolfleet.frameworks.pydantic_ai import FleetToolset


def parts_of(messages, kind):
    return [part for message in messages for part in message.parts if part.part_kind == kind]


async def advance(fleet, folder, calls, say_yes=False, **options):
    async def model(messages, info):
        asked = [ToolCallPart(name, arguments, id) for id, name, arguments in calls]
        return ModelResponse(asked if len(messages) == 1 else [TextPart("done")])

    toolset, saved = FleetToolset(fleet, identity="customer-7", **options), folder / "history.json"
    agent = Agent(FunctionModel(model), toolsets=[toolset], output_type=[str, DeferredToolRequests])
    history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else []
    unanswered = {id for id, _, _ in calls} - {part.tool_call_id for part in parts_of(history, "tool-return")}
    yes = DeferredToolResults(approvals=dict.fromkeys(unanswered, True)) if say_yes else None
    async with agent.iter(
        None if history else "hi", message_history=history, deferred_tool_results=yes
    ) as run:
        async for node in run:
            if Agent.is_call_tools_node(node) and not saved.exists():
                saved.write_bytes(run.all_messages_json())
    if isinstance(run.result.output, DeferredToolRequests):
        saved.write_bytes(run.result.all_messages_json())
        return list(run.result.output.metadata.values())
    told = {part.tool_call_id: part.content for part in parts_of(run.result.all_messages(), "tool-return")}
    return [told[id] for id, _, _ in calls]
