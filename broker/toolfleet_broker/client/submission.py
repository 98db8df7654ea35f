"""Checks a batch and lays it out for `submit.lua`."""

import asyncio
import hashlib
import os
import sys
from collections.abc import Collection, Mapping
from typing import Any, TypedDict

import msgspec
from msgspec import Raw

from toolfleet_broker.errors import BatchTooLarge
from toolfleet_broker.ledger.records import CALLS, Options, Progress, Record, StoredCall, encode
from toolfleet_broker.redis.connection import Argument
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.context import current_call
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.limits import MAX_ID_LENGTH, check_count, check_seconds
from toolfleet_registry.providers.calls import ToolCall, encode_arguments, find_calls, read_call
from toolfleet_registry.providers.schemas import unknown_tool
from toolfleet_registry.tools.approvers import Approver, check_approver, is_gate, resolve_approval

CHUNK_CALLS = 64
CHUNK_BYTES = 1 << 18
_MOST_SUGGESTIONS = 20


class BatchOptions(TypedDict, total=False):
    """The options of `submit` and `run`, described in docs/batches.md."""

    timeout: float | None
    retries: int | None
    deadline: float | None
    approver: Approver
    identity: str | None
    session_id: str | None
    state: Mapping[str, Any] | None
    key: str | None
    then: Any
    webhook: str | None
    owner: str | None


def check_options(options: BatchOptions) -> None:
    """Refuse a bad option by name."""
    given: Mapping[str, Any] = options
    for name, value in given.items():
        if name not in BatchOptions.__annotations__:
            raise TypeError(
                f"unknown option {name!r}; the options are {', '.join(BatchOptions.__annotations__)}"
            )
        if name in ("timeout", "deadline"):
            check_seconds(name, value)
        elif name == "retries":
            check_count(name, value, 0)
        elif name == "approver":
            check_approver(value)
        elif name not in ("state", "then") and value is not None:
            check_text(name, value, least=int(name in ("key", "owner")))


def check_text(name: str, value: Any, least: int = 0, most: int = MAX_ID_LENGTH) -> None:
    """Refuse anything but a string of a fitting length that can be stored."""
    if not (isinstance(value, str) and least <= len(value) <= most):
        raise ValueError(f"{name} must be a string of {least} to {most} characters")
    if not value.isascii() and value.encode(errors="replace").decode() != value:
        raise ValueError(f"{name} holds a lone surrogate, which is not text")


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def alias_of(key: str, owner: str | None) -> str:
    """Under what name a key finds its batch. Owners never share one."""
    return _digest([owner, key])


class Submission:
    """A batch on its way in."""

    def __init__(self, calls: Any, options: BatchOptions, settings: Settings) -> None:
        check_options(options)
        self.id = os.urandom(16).hex()
        self.settings = settings
        self.calls = self._read(calls)
        self.lane = CALLS
        self.keep = settings.batch_retention
        self.paused: set[int] = set()
        self.settled = {
            i: outcomes.invalid(call.problem) for i, call in enumerate(self.calls) if call.problem
        }
        self.follow_ups: dict[str, dict[str, Any]] = {}
        self.plan: dict[str, Any] = {"id": self.id}
        self.fields: list[Argument] = []
        self._take(options)

    def _read(self, source: Any) -> list[ToolCall]:
        settings, size, calls = self.settings, 0, []
        found = find_calls(source)
        if len(found) > settings.max_calls:
            raise BatchTooLarge(f"the batch has {len(found)} calls, over the limit of {settings.max_calls}")
        for item in found:
            call = read_call(item, settings.max_argument_bytes, settings.max_argument_depth)
            calls.append(call)
            size += len(call.arguments) + len(call.id) + len(call.name)
            if size > settings.max_batch_bytes:
                raise BatchTooLarge(f"the batch is over the limit of {settings.max_batch_bytes} bytes")
        return calls

    def _take(self, given: BatchOptions) -> None:
        options = self.options = Options(
            given.get("timeout"), given.get("retries") or 0, given.get("identity"), given.get("session_id")
        )
        options.trace = _trace_context()
        if (state := given.get("state")) is not None:
            options.state = self._copy_state(state)
        if parent := current_call.get():
            self.plan["parent"] = (parent.batch_id, str(parent.index))
            options.identity = parent.identity if options.identity is None else options.identity
            options.session_id = parent.session_id if options.session_id is None else options.session_id
        if options.identity is not None:
            self.fields += ("who", hashlib.sha256(options.identity.encode()).hexdigest()[:32])
        if options.retries:
            self.fields += ("retries", options.retries)
        if deadline := given.get("deadline"):
            self.plan["deadline"] = ms(deadline)
        if owner := given.get("owner"):
            self.fields += ("owner", owner)
        if key := given.get("key"):
            # The identity counts too, so that a reused key never shows one user another's results.
            calls = [
                (call.id, call.name, call.problem, msgspec.json.decode(call.arguments)) for call in self.calls
            ]
            alias, fingerprint = alias_of(key, owner), _digest([calls, options.identity])
            self.plan |= {"alias": alias, "fingerprint": fingerprint}
            self.fields += ("alias", alias, "fingerprint", fingerprint)

    def _copy_state(self, state: Any) -> dict[str, Any]:
        if not isinstance(state, Mapping):
            raise ValueError(f"state must be a dict of JSON values, not a {type(state).__name__}")
        try:
            encoded = encode_arguments(
                state, self.settings.max_argument_bytes, self.settings.max_argument_depth
            )
        except InvalidCall as error:
            kind = BatchTooLarge if "over the limit" in str(error) else ValueError
            raise kind(str(error).replace("the arguments are", "state is")) from None
        copy: dict[str, Any] = msgspec.json.decode(encoded)
        return copy

    async def ask(self, approver: Approver, stand_ins: Mapping[str, str]) -> None:
        """Apply the batch's approver to each call that could run."""
        if not is_gate(approver):
            return
        asked = {
            index: resolve_approval(
                approver, stand_ins.get(call.name, call.name), msgspec.json.decode(call.arguments)
            )
            for index, call in enumerate(self.calls)
            if index not in self.settled
        }
        in_turn = isinstance(approver, str)
        verdicts = (
            [await each for each in asked.values()] if in_turn else await asyncio.gather(*asked.values())
        )
        for index, verdict in zip(asked, verdicts, strict=True):
            if verdict == "deny":
                self.settled[index] = outcomes.denied("the policy denies it.")
            elif verdict == "pause":
                self.paused.add(index)

    def refuse_unknown(self, known: Collection[str], stand_ins: Mapping[str, str]) -> None:
        """Settle the calls to tools that no worker has advertised."""
        problems: dict[str, Outcome] = {}
        for index, call in enumerate(self.calls):
            if index not in self.settled and call.name not in known and call.name not in stand_ins:
                if call.name not in problems:
                    near = known if len(problems) < _MOST_SUGGESTIONS else ()
                    problems[call.name] = outcomes.invalid(unknown_tool(call.name, near))
                self.settled[index] = problems[call.name]

    def lay_out(self, stand_ins: Mapping[str, str]) -> list[Argument]:
        """The batch's hash as field, value, field, value. Also fills in the plan's lane entries."""
        self.heads = [(call.id, call.name) for call in self.calls]
        fields: list[Argument] = ["n", len(self.calls), "keep", ms(self.keep), "meta", encode(self.options)]
        fields += ("heads", encode(self.heads), *self.fields)
        by_name: dict[str, list[int]] = {}
        settled, paused = self.settled, self.paused
        for index, call in enumerate(self.calls):
            if index not in settled:
                fields += (
                    f"c{index}",
                    encode(StoredCall(index, call.id, Raw(call.arguments), index in paused)),
                )
                by_name.setdefault(stand_ins.get(call.name, call.name), []).append(index)
        entries = self.plan["entries"] = [
            (self.lane + name, len(indexes), self._chunk(indexes, fields))
            for name, indexes in by_name.items()
        ]
        fields += ("lanes", "\n".join([entry[0] for entry in entries]))
        if settled or not self.calls:
            records = [Record.of(index, outcome, None, Progress()) for index, outcome in settled.items()]
            chunk = encode(records)[1:-1]
            fields += ("done", len(records), "chunks", 1, "size", len(chunk), "o1", chunk)
        if self.follow_ups:
            fields += ("follow", "".join(f" {name}" for name in self.follow_ups))
            for name, spec in self.follow_ups.items():
                fields += (f"f:{name}", encode(spec))
        return fields

    def _chunk(self, indexes: list[int], fields: list[Argument]) -> str:
        """Split one tool's calls into a chain of chunks. Returns the first, and stores the rest."""
        chunks: list[list[int]] = [[]]
        size = 0
        for index in indexes:
            if len(chunks[-1]) == CHUNK_CALLS or size >= CHUNK_BYTES:
                chunks.append([])
                size = 0
            chunks[-1].append(index)
            size += len(self.calls[index].arguments)
        following = "-"
        while True:
            chunk = chunks.pop()
            text = f"{following} {','.join(map(str, chunk))}"
            if not chunks:
                return text
            following = str(chunk[0])
            fields += (f"q{following}", text)


def _trace_context() -> dict[str, str] | None:
    """The current span's W3C context, if this process uses OpenTelemetry and has one."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not trace.get_current_span().get_span_context().is_valid:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier
