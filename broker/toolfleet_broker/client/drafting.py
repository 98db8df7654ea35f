"""Checks a batch's calls and options, and makes the record to store. Nothing here needs Redis."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from toolfleet_broker.client.options import BatchOptions, check_options
from toolfleet_broker.errors import BatchTooLarge
from toolfleet_broker.ledger.new_batch import Caller, Key, NewBatch, digest
from toolfleet_broker.ledger.records import Options
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.context import current_call
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.execution import outcomes
from toolfleet_registry.providers.calls import ToolCall, encode_arguments, find_calls, read_call

Trace = dict[str, str]
"""A W3C trace context."""


def draft(source: Any, given: BatchOptions, settings: Settings, trace: Trace | None = None) -> NewBatch:
    """`trace` is for a batch that is not made inside a span of this process."""
    check_options(given)
    calls, caller = _read_calls(source, settings), current_call.get()
    identity, session_id = given.get("identity"), given.get("session_id")
    if caller:
        identity = caller.identity if identity is None else identity
        session_id = caller.session_id if session_id is None else session_id
    owner, deadline, state = given.get("owner"), given.get("deadline"), given.get("state")
    key = Key.of(name, owner, calls, identity) if (name := given.get("key")) else None
    options = Options(
        timeout=given.get("timeout"),
        retries=given.get("retries") or 0,
        identity=identity,
        session_id=session_id,
        state=None if state is None else _copy_state(state, settings),
        trace=_current_trace() or trace,
        key=name,
        key_base=digest(key) if key else None,
    )
    return NewBatch(
        id=os.urandom(16).hex(),
        calls=calls,
        options=options,
        retention=max(ms(given.get("retention") or settings.batch_retention), 1),
        settled={index: outcomes.invalid(call.problem) for index, call in enumerate(calls) if call.problem},
        deadline=max(ms(deadline), 1) if deadline else None,
        owner=owner,
        key=key,
        caller=Caller(caller.batch_id, str(caller.index)) if caller else None,
    )


def _read_calls(source: Any, settings: Settings) -> list[ToolCall]:
    found, size, calls = find_calls(source), 0, []
    if len(found) > settings.max_calls:
        raise BatchTooLarge(f"the batch has {len(found)} calls, over the limit of {settings.max_calls}")
    for item in found:
        call = read_call(item, settings.max_argument_bytes, settings.max_argument_depth)
        calls.append(call)
        size += len(call.arguments) + len(call.id) + len(call.name)
        if size > settings.max_batch_bytes:
            raise BatchTooLarge(f"the batch is over the limit of {settings.max_batch_bytes} bytes")
    return calls


def _copy_state(state: Any, settings: Settings) -> dict[str, Any]:
    if not isinstance(state, Mapping):
        raise ValueError(f"state must be a dict of JSON values, not a {type(state).__name__}")
    try:
        encoded = encode_arguments(state, settings.max_argument_bytes, settings.max_argument_depth)
    except InvalidCall as error:
        kind = BatchTooLarge if "over the limit" in str(error) else ValueError
        raise kind(str(error).replace("the arguments are", "state is")) from None
    copy: dict[str, Any] = msgspec.json.decode(encoded)
    return copy


def _current_trace() -> Trace | None:
    """The current span's context, if this process uses OpenTelemetry and has one."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not trace.get_current_span().get_span_context().is_valid:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: Trace = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier
