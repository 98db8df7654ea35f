"""The routes of a producer: submit, wait, stream and cancel."""

import re
from contextlib import aclosing
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct, structs

from toolfleet.gateway.call_shapes import Calls
from toolfleet.gateway.events import Events, event
from toolfleet.gateway.operation import EVENTS, Operations, Request
from toolfleet.gateway.problems import Refusal
from toolfleet_broker.client.batch import AsyncBatch
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.errors import BatchNotFound
from toolfleet_broker.ledger.batches import not_found
from toolfleet_broker.monitor.batch_status import BatchStatus
from toolfleet_registry.limits import MAX_ID_LENGTH, MAX_SECONDS
from toolfleet_registry.results import Results, ToolResult

operations = Operations()

Text = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
_Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
_Key = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
_KEY = "The same key again gives the first batch. Each token has keys of its own."
_KEY_HEADER = {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH, "description": _KEY}
_TRACE_HEADER = {"type": "string", "description": "W3C trace context. The calls' spans join this trace."}
_TRACEPARENT = re.compile("00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_MOST_TRACESTATE = 512
_EVENT_ID = "^[0-9]{1,9}$"
_RESUME_HEADER = {"type": "string", "pattern": _EVENT_ID, "description": "Resume after this event."}


class Wait(Struct, frozen=True, forbid_unknown_fields=True):
    wait: Annotated[float, Meta(ge=0, le=3600, description="Seconds to wait for the batch to end.")] = 0


class NewBatch(Struct, forbid_unknown_fields=True):
    """Calls, and the options of their batch."""

    calls: Calls
    timeout: Annotated[_Seconds | None, Meta(description="Seconds for each attempt.")] = None
    retries: Annotated[Annotated[int, Meta(ge=0, lt=2**31)] | None, Meta(description="Extra attempts.")] = (
        None
    )
    deadline: Annotated[_Seconds | None, Meta(description="Seconds for the whole batch.")] = None
    approver: Annotated[
        Literal["auto", "deny", "pause"] | None, Meta(description="Tightens the tools' own policies.")
    ] = None
    identity: Annotated[Text | None, Meta(description="Whom the calls act for.")] = None
    session_id: Annotated[Text | None, Meta(description="The conversation they belong to.")] = None
    state: Annotated[dict[str, Any] | None, Meta(description="Each call gets its own copy.")] = None
    key: Annotated[_Key | None, Meta(description="The same as `Idempotency-Key`.")] = None
    webhook: Annotated[Text | None, Meta(description="Gets the results. The operator must allow it.")] = None


class Batch(Struct):
    """A batch, as far as it has come."""

    id: str
    done: bool
    results: Annotated[list[ToolResult] | None, Meta(description="In call order. Null until done.")]
    state: Annotated[dict[str, Any] | None, Meta(description="After the calls' changes. Null until done.")]
    reason: Annotated[str | None, Meta(description="Why it is not done, except on a submit with no wait.")]

    @classmethod
    def ended(cls, results: Results) -> "Batch":
        return cls(results.batch_id, True, list(results), results.state, None)


@operations.add(
    "POST /v1/batches",
    "submit",
    problems=(409, 429),
    headers={"Idempotency-Key": _KEY_HEADER, "traceparent": _TRACE_HEADER},
)
async def submit_batch(request: Request, query: Wait, body: NewBatch) -> Batch:
    """Submit a batch.

    Answers as soon as the batch ends, or after `wait` seconds with `done` false. The batch goes on either
    way, also if the connection drops.
    """
    options = {name: value for name, value in structs.asdict(body).items() if value is not None}
    del options["calls"]
    if (key := request.header("Idempotency-Key")) is not None and options.setdefault("key", key) != key:
        raise ValueError("the Idempotency-Key header and the body's key differ; send one of them")
    options["owner"] = request.token.id
    try:
        submission = await request.fleet.prepare(
            body.calls, cast(BatchOptions, options), _callers_trace(request)
        )
    except RecursionError:
        raise ValueError("calls is nested too deeply to find the calls in it") from None
    try:
        async with request.long_wait():
            return Batch.ended(await submission.run(query.wait))
    except TimeoutError:
        if not query.wait and not request.gateway.waits.closing:
            return Batch(submission.id, False, None, None, None)
    try:
        return await _as_it_stands(request.fleet.batch(submission.id))
    except BatchNotFound:
        raise Refusal(503, "the gateway stopped before the batch was stored; send it again") from None


@operations.add("GET /v1/batches/{id}", "submit")
async def get_batch(request: Request, query: Wait) -> Batch:
    """Get a batch's results, waiting for them if asked to."""
    batch = await _visible(request)
    try:
        async with request.long_wait():
            return Batch.ended(await batch.wait(query.wait))
    except TimeoutError:
        return await _as_it_stands(batch)


@operations.add(
    "GET /v1/batches/{id}/events", "submit", media_type=EVENTS, headers={"Last-Event-ID": _RESUME_HEADER}
)
async def stream_batch(request: Request) -> Events:
    """Stream a batch's results as they settle.

    Each `result` event has a ToolResult, and its id counts from 1. `done` comes last. If the stream ends
    without it, ask again with `Last-Event-ID`.
    """
    last = request.header("Last-Event-ID") or "0"
    if not re.fullmatch(_EVENT_ID, last):
        raise ValueError("Last-Event-ID must be the id of an event from this stream")
    return _results(await _visible(request), int(last))


@operations.add("GET /v1/batches/{id}/timeline", "submit", "approve")
async def get_timeline(request: Request) -> BatchStatus:
    """Get each call's state, attempts and waits."""
    return await (await _visible(request)).status()


@operations.add("POST /v1/batches/{id}/cancel", "submit")
async def cancel_batch(request: Request) -> Batch:
    """Cancel a batch's unfinished calls."""
    batch = await _visible(request)
    await batch.cancel()
    return await _as_it_stands(batch)


def _callers_trace(request: Request) -> dict[str, str] | None:
    """A malformed trace context is ignored, as the W3C asks: it must not cost the caller its batch."""
    parent, state = request.header("traceparent"), request.header("tracestate")
    if parent is None or not _TRACEPARENT.fullmatch(parent):
        return None
    return {"traceparent": parent} | (
        {"tracestate": state} if state and len(state) <= _MOST_TRACESTATE else {}
    )


async def _visible(request: Request) -> AsyncBatch:
    """To a producer, another's batch looks just like one that never was."""
    batch = request.fleet.batch(request.id)
    if (await batch.summary()).owner != request.token.id and request.token.scope != "approve":
        raise not_found(batch.id)
    return batch


async def _as_it_stands(batch: AsyncBatch) -> Batch:
    status = await batch.status()
    return (
        Batch.ended(await batch.wait()) if status.done else Batch(batch.id, False, None, None, status.reason)
    )


async def _results(batch: AsyncBatch, after: int) -> Events:
    count = 0
    async with aclosing(batch.as_completed()) as results:
        async for result in results:
            count += 1
            if count > after:
                yield event("result", result, count)
    yield event("done", {"id": batch.id, "calls": count})
