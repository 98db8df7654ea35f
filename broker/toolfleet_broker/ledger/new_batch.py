"""A batch on its way in, and how it is laid out for scripts/batches/submit.lua."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from toolfleet_broker.ledger.labels import Fields, Labels, label, name_digest, refusal_fields
from toolfleet_broker.ledger.records import AttemptLog, CallHead, LaneKind, Options, StoredCall, encode
from toolfleet_broker.ledger.reruns import Replay
from toolfleet_broker.ledger.results import Result, chunk_of
from toolfleet_broker.ledger.wire import BULKY_BYTES, Record, Text, Texts
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_registry.tools.verdicts import Paused

ENTRY_CALLS = 64
ENTRY_BYTES = BULKY_BYTES
"""One claim takes calls from one list, which has at most this many, or this many bytes of arguments."""


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def key_digest(key: str, owner: str | None) -> str:
    """Under what name a key finds its batch. Owners never share one."""
    return digest([owner, key])


def values_digest(tool: str, values: str) -> str:
    """Under what name a call's `unique_by` values are taken. `values` is `Uniqueness.key`."""
    return digest([tool, values])


class Key(Struct, frozen=True):
    digest: str
    fingerprint: str
    """Tells a repeat from another batch under the same key."""

    @classmethod
    def of(cls, key: str, owner: str | None, calls: list[ToolCall], identity: str | None) -> "Key":
        # The identity counts too, so that a reused key never shows one user another's results.
        read = [(call.id, call.name, call.problem, msgspec.json.decode(call.arguments)) for call in calls]
        return cls(key_digest(key, owner), digest([read, identity]))


class Caller(Record):
    """The call inside which a batch was submitted."""

    batch: str
    index: str


class Ancestor(Record):
    """A Celery task that led to another. `key` is the digest of its batch's default key."""

    id: str
    key: str


class Message(Record):
    """The Celery message that brought a batch, which is in doubt with it. See scripts/lib/doubt.lua."""

    task: str
    turn: int
    ancestors: list[Ancestor]
    follows: str | None = None
    """The batch whose `then` it is part of."""


class NewBatch(Struct, frozen=True):
    """Times are in ms."""

    id: str
    calls: list[ToolCall]
    options: Options
    retention: int
    kind: LaneKind = "call"
    settled: Mapping[int, Outcome] = {}
    """The calls that the producer has answered itself."""
    paused: Mapping[int, Paused | bool] = {}
    """The calls that the batch's approver wants a person to decide."""
    deadline: int | None = None
    owner: str | None = None
    key: Key | None = None
    caller: Caller | None = None
    followups: Mapping[str, Any] = {}
    """Each follow-up's arguments, by its name."""
    reply: str | None = None
    """The follow-up that answers a Celery task. An earlier batch with the same key gets it too."""
    message: Message | None = None
    replay: Replay | None = None


class Entry(Record):
    """See scripts/lib/lanes.lua."""

    batch: str
    left: int
    indexes: list[str]
    next: str | None = None
    has_bulky: bool = False


class Indexes(Record):
    indexes: list[str]
    next: str | None = None


class Queued(Record):
    lane: str
    entry: Entry


class Reply(Record):
    name: str
    call: Text


class Plan(Record):
    id: str
    fields: Texts
    queued: list[Queued]
    unsettled: int
    labels: Labels
    has_refusals: bool = False
    bytes: int = 0
    staged: int | None = None
    """How many fields were sent ahead, if they were."""
    deadline: int | None = None
    owner: str | None = None
    key: str | None = None
    fingerprint: str | None = None
    caller: Caller | None = None
    reply: Reply | None = None
    message: Message | None = None
    replay: Replay | None = None
    first_accepted_at: int | None = None
    """When this producer first sent this batch, or one under its key, if it has before."""


def followup_call(arguments: Any) -> bytes:
    return encode(StoredCall(0, "", Raw(encode(arguments))))


def plan_of(batch: NewBatch, stand_ins: Mapping[str, str], watcher: str | None) -> Plan:
    """`stand_ins` maps the names that providers were given to the tools' own. `watcher` hears the end."""
    calls, settled, paused = batch.calls, batch.settled, batch.paused
    tools = [stand_ins.get(call.name, call.name) for call in calls]
    labels, label_fields = label(tools, settled, batch.options)
    fields = _batch_fields(batch, watcher) + label_fields
    if has_refusals := bool(settled and labels.tools):
        fields += refusal_fields(calls, settled)
    by_tool: dict[str, list[str]] = {}
    for index, call in enumerate(calls):
        if index not in settled:
            stored = StoredCall(index, call.id, Raw(call.arguments), paused.get(index, False))
            fields += (f"call:{index}", encode(stored))
            by_tool.setdefault(tools[index], []).append(str(index))
    # Nearly all of it is in the values. A name is counted too only because that is quicker.
    size, queued = sum(map(len, fields)), []
    for tool, indexes in by_tool.items():
        entry = Entry(batch.id, len(indexes), indexes)
        if len(indexes) > ENTRY_CALLS or size >= ENTRY_BYTES:
            entry.has_bulky = any(len(calls[int(index)].arguments) >= BULKY_BYTES for index in indexes)
            fields += _split(entry, calls)
        queued.append(Queued(f"{batch.kind}:{tool}", entry))
    fields += ("lanes", encode([each.lane for each in queued]))
    return Plan(
        id=batch.id,
        fields=Texts(fields),
        queued=queued,
        unsettled=len(calls) - len(settled),
        labels=labels,
        has_refusals=has_refusals,
        bytes=size,
        deadline=batch.deadline,
        owner=batch.owner,
        key=batch.key.digest if batch.key else None,
        fingerprint=batch.key.fingerprint if batch.key else None,
        caller=batch.caller,
        reply=Reply(batch.reply, Text(followup_call(batch.followups[batch.reply]))) if batch.reply else None,
        message=batch.message,
        replay=batch.replay,
    )


def _batch_fields(batch: NewBatch, watcher: str | None) -> Fields:
    heads = [CallHead(call.id, call.name, call.kind) for call in batch.calls]
    fields: Fields = [
        *("calls", str(len(heads)), "retention", str(batch.retention)),
        *("options", encode(batch.options), "heads", encode(heads)),
    ]
    if watcher:
        fields += ("watchers", encode([watcher]))
    if batch.options.identity is not None:
        fields += ("identity", name_digest(batch.options.identity))
    if batch.paused:
        fields += ("has_paused", "1")
    if batch.owner:
        fields += ("owner", batch.owner)
    if batch.key:
        fields += ("key", batch.key.digest, "fingerprint", batch.key.fingerprint)
    if batch.settled:
        chunk = chunk_of(
            [Result.of(index, each, None, AttemptLog()) for index, each in batch.settled.items()]
        )
        fields += ("settled", str(len(batch.settled)), "chunks", "1")
        fields += ("bytes", str(len(chunk)), "results:1", chunk)
    if batch.followups:
        fields += ("followups", encode(list(batch.followups)))
        for name, arguments in batch.followups.items():
            fields += (f"followup:{name}", followup_call(arguments))
    return fields


def _split(entry: Entry, calls: list[ToolCall]) -> Fields:
    """Leave the entry its first calls. Returns the rest as a chain of lists, named by their first calls."""
    parts, size = [Indexes([])], 0
    for index in entry.indexes:
        if size >= ENTRY_BYTES or len(parts[-1].indexes) == ENTRY_CALLS:
            parts[-1].next, size = index, 0
            parts.append(Indexes([]))
        parts[-1].indexes.append(index)
        size += len(calls[int(index)].arguments)
    first, *rest = parts
    entry.indexes, entry.next = first.indexes, first.next
    return [each for part in rest for each in (f"next:{part.indexes[0]}", encode(part))]
