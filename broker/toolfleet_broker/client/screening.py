"""What a producer settles itself: calls outside `only`, calls that its approver denies, and unknown tools."""

import asyncio
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from toolfleet_broker.client.connections import Client
from toolfleet_broker.client.tool_names import ToolNames
from toolfleet_broker.ledger.new_batch import NewBatch
from toolfleet_registry.context import RunContext
from toolfleet_registry.execution import outcomes
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_registry.providers.only import Only
from toolfleet_registry.providers.schemas import unknown_tool
from toolfleet_registry.tools.approvers import Approver, reads_arguments, verdict_of
from toolfleet_registry.tools.verdicts import Deny, Paused

_MOST_SUGGESTIONS = 20


def _unsettled(batch: NewBatch) -> dict[int, ToolCall]:
    return {index: call for index, call in enumerate(batch.calls) if index not in batch.settled}


async def restrict(batch: NewBatch, patterns: Iterable[str], client: Client) -> NewBatch:
    """Settle the calls to tools that `only` leaves out."""
    only, calls = Only(patterns), _unsettled(batch)
    names = await client.tool_names.own_names(call.name for call in calls.values())
    refused = {name for name, own in names.items() if not only.allows(own)}
    invalid = {
        index: outcomes.invalid(only.refusal(call.name))
        for index, call in calls.items()
        if call.name in refused
    }
    return replace(batch, settled={**batch.settled, **invalid})


async def ask_approver(batch: NewBatch, approver: Approver, client: Client) -> NewBatch:
    """Settle the calls that the batch's approver denies, and give those that it pauses their terms."""
    calls, screened = _unsettled(batch), reads_arguments(approver)
    if screened:
        read = await _as_they_would_run(calls.values(), client)
        # It lives in this process, so it can't be asked about an edit.
        asked = [
            verdict_of(approver, name, arguments, _context(batch, index), editable_by_default=False)
            for index, (name, arguments) in zip(calls, read, strict=True)
        ]
        verdicts = await asyncio.gather(*asked) if callable(approver) else [await each for each in asked]
    else:
        verdicts = [await verdict_of(approver, "", {}, RunContext())] * len(calls)
    by_index = dict(zip(calls, verdicts, strict=True))
    denied = {
        index: outcomes.denied(each.reason) for index, each in by_index.items() if isinstance(each, Deny)
    }
    return replace(
        batch,
        # Its calls are gated, also those that it lets through, and one approval covers one run.
        options=replace(batch.options, screened=screened, retries=0),
        settled={**batch.settled, **denied},
        paused={index: each for index, each in by_index.items() if isinstance(each, Paused)},
    )


def _context(batch: NewBatch, index: int) -> RunContext:
    options = batch.options
    return RunContext(
        options.identity,
        options.session_id,
        options.state,
        batch_id=batch.id,
        call_id=batch.calls[index].id,
        index=index,
        key_base=options.key_base,
    )


async def _as_they_would_run(
    calls: Iterable[ToolCall], client: Client
) -> list[tuple[str, dict[str, object]]]:
    """Each call's tool and arguments. A policy must see neither a provider's stand-in, nor "4" for 4."""
    from toolfleet_registry.tools.conversion import convert_arguments

    listed = list(calls)
    names = await client.tool_names.own_names(call.name for call in listed)
    schemas = await client.ledger.catalog.schemas(sorted(set(names.values())))
    read = []
    for call in listed:
        name, arguments = names[call.name], msgspec.json.decode(call.arguments)
        if name in schemas:
            arguments = convert_arguments(arguments, schemas[name]["function"]["parameters"])
        read.append((name, arguments))
    return read


def refuse_unknown(batch: NewBatch, names: ToolNames) -> NewBatch:
    """Settle the calls to tools that no worker has advertised."""
    calls = _unsettled(batch)
    unknown = dict.fromkeys(call.name for call in calls.values() if call.name not in names)
    problems = {
        name: outcomes.invalid(unknown_tool(name, names.known if position < _MOST_SUGGESTIONS else ()))
        for position, name in enumerate(unknown)
    }
    invalid = {index: problems[call.name] for index, call in calls.items() if call.name in problems}
    return replace(batch, settled={**batch.settled, **invalid})
