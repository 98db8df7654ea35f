"""The fleet's tools for Pydantic AI."""

from itertools import takewhile
from typing import Any, Unpack

from pydantic_ai import (
    AbstractToolset,
    BinaryContent,
    ModelResponse,
    RetryPromptPart,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
    ToolsetTool,
)
from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
from pydantic_core import SchemaValidator, core_schema

from toolfleet.frameworks.bridge import Bridge, CallOptions, readable
from toolfleet.frameworks.calling import Ended, withdraw_unless_approved
from toolfleet.frameworks.replays import replay_key
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.sync import Fleet
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.providers.calls import as_judged_by

_AN_OBJECT = SchemaValidator(core_schema.dict_schema())  # The worker validates the rest.
_MOST_A_CALL = 100
"""Batches for one call of the model's. There are several if it failed and was made anew."""


class FleetToolset(AbstractToolset[Any]):
    """Lists the fleet's tools before each model request, so it follows deploys and `Step` conditions."""

    def __init__(
        self,
        fleet: Fleet | AsyncFleet,
        *,
        id: str = "toolfleet",
        **options: Unpack[CallOptions[RunContext[Any]]],
    ) -> None:
        self._bridge = Bridge(fleet, options)
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        if self._bridge.suspends:
            await self._withdraw_answered(ctx)
        return {
            s["name"]: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=s["name"], description=s["description"], parameters_json_schema=s["parameters"]
                ),
                max_retries=ctx.max_retries,
                args_validator=_AN_OBJECT,
            )
            for s in await self._bridge.schemas(self._bridge.options(ctx))
        }

    async def _withdraw_answered(self, ctx: RunContext[Any]) -> None:
        """A suspended call that the application has answered itself, as with `ToolDenied`, must never run."""
        fleet = self._bridge.fleet
        requests = takewhile(lambda message: not isinstance(message, ModelResponse), reversed(ctx.messages))
        for part in (part for request in requests for part in request.parts):
            if not isinstance(part, ToolReturnPart | RetryPromptPart):
                continue
            is_denial = isinstance(part, ToolReturnPart) and part.outcome == "denied"
            bookmark = _key(ctx, part.tool_call_id, self._bridge.options(ctx).get("identity"))
            for batch_id in await fleet.ledger.bookmarks.batches(bookmark, _MOST_A_CALL) if bookmark else ():
                if not (is_denial or await fleet.approvals.count(batch_id=batch_id)):
                    continue  # The answer is the fleet's own, or came too late.
                if await withdraw_unless_approved(fleet, batch_id) is not None and is_denial:
                    raise ToolfleetError(
                        f"{part.tool_name!r} may have been approved on the fleet and run, so the model can't "
                        "be told that it was denied. Resume without ToolDenied"
                    )

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str | list[str | BinaryContent]:
        options = self._bridge.options(ctx)
        options["key"] = _key(ctx, ctx.tool_call_id, name, options.get("identity"))
        if self._bridge.suspends and options["key"] is None:
            raise ToolfleetError(
                "on_pause='suspend' needs the model's response as Pydantic AI recorded it, with its run_id. "
                "Store the history with ModelMessagesTypeAdapter"
            )
        call = {"id": ctx.tool_call_id, "name": name, "arguments": tool_args}
        answer = await self._bridge.call(as_judged_by(_reply(ctx, name), call), options)
        if not isinstance(answer, Ended):
            # A denial can't find it by its key, since a wrapping toolset may have renamed the tool.
            if bookmark := _key(ctx, ctx.tool_call_id, options.get("identity")):
                fleet = self._bridge.fleet
                await fleet.ledger.bookmarks.add(bookmark, answer["batch_id"], fleet.settings.key_retention)
            # Unlike CallDeferred, this has the tool called again, so the result always comes from the fleet.
            raise ApprovalRequired(metadata=dict(answer))
        result = readable(answer.result)
        if not result.ok:
            # ModelRetry would ask the model to try a denied refund again, and end the run at its limit.
            raise ToolFailed(result.content)
        media = [BinaryContent(each.data, media_type=each.media_type) for each in result.media]
        return [result.content, *media] if media else result.content


def _last_response(ctx: RunContext[Any]) -> ModelResponse | None:
    return next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)


def _reply(ctx: RunContext[Any], name: str) -> dict[str, Any] | None:
    """The model's response as toolfleet reads one. A wrapping toolset may have renamed its calls."""
    if (last := _last_response(ctx)) is None:
        return None
    parts = [
        {"type": "tool_call", "id": part.tool_call_id, "name": name}
        if isinstance(part, ToolCallPart)
        else {"type": "text", "text": getattr(part, "content", None)}
        for part in last.parts
    ]
    return {"finish_reason": last.finish_reason, "content": parts}


def _key(ctx: RunContext[Any], call_id: str | None, *call: object) -> str | None:
    """A run that resumes from a history makes the calls of its last response again.

    The arguments are left out, so that overriding them is a `KeyConflict` and not a second call.
    """
    last = _last_response(ctx)
    if last is None or last.run_id is None:
        return None
    if [part.tool_call_id for part in last.tool_calls].count(call_id or "") != 1:
        return None
    return replay_key(last.run_id, last.timestamp, call_id, *call)
