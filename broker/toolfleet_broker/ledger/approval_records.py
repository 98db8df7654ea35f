"""What is stored about an approval. scripts/lib/approval_records.lua is the other side."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.results import Cause, Result
from toolfleet_broker.ledger.wire import Record, Text
from toolfleet_registry.results import Status
from toolfleet_registry.tools.shown import Path, Shown
from toolfleet_registry.tools.verdicts import ApprovalTerms

ApprovalStatus = Literal["pending", "approved", "denied", "expired", "cancelled"]
OutcomeStatus = Status | Literal["paused"]
Bar = Literal["requester_only", "own_call", "own_batch", "role"]
"""Why the terms don't let somebody vote."""

_LONGEST_SUMMARY = 2000


class Request(Struct, omit_defaults=True):
    """What an approver is shown beside the arguments."""

    call_id: str
    description: str
    identity: str | None
    session_id: str | None
    why: str = ""
    generated: Sequence[str] = ()
    """The arguments that the tool made up itself, such as a fresh id. Similar calls differ in them."""


class Remarks(Struct, omit_defaults=True):
    """The part of a vote that Lua doesn't read, and that an erasure removes."""

    reason: str = ""
    note: str = ""
    arguments: dict[str, Any] | None = None


class StoredVote(Record):
    """Lua adds `at`, `who`, `roles` and `void` to a new one."""

    id: str
    """Tells a request that is sent again from a second vote."""
    decision: Literal["approve", "deny"]
    by: str | None = None
    via: str | None = None
    remember: bool = False
    at: int = 0
    who: str | None = None
    """The digest of `by`."""
    roles: Sequence[str] = ()
    void: bool = False
    remarks: Text | None = None

    def read_remarks(self) -> Remarks:
        return msgspec.json.decode(self.remarks.data, type=Remarks) if self.remarks else Remarks()


class StoredSimilar(Record):
    batch: str
    index: int
    status: ApprovalStatus
    requested: int
    id: str | None = None
    """Its approval's. A call that its policy approved has none."""
    outcome: OutcomeStatus | None = None
    owner: str | None = None


class StoredApproval(Record):
    """Times are in ms. One that was erased has no texts."""

    id: str
    status: ApprovalStatus
    batch: str
    index: int
    tool: str
    requested: int
    expires: int
    order: int
    """Its place among the requests."""
    request: Text | None = None
    arguments: Text | None = None
    secrets: Text | None = None
    """The paths of the secrets in the arguments and in every edit."""
    digest: str = ""
    """Of the arguments as they were requested."""
    owner: str | None = None
    terms: str = "{}"
    votes: Sequence[StoredVote] = ()
    revision: int = 0
    edits: int = 0
    edited: Text | None = None
    closed: int | None = None
    """Its place in the history."""
    decided: int | None = None
    by: str = ""
    reason: str = ""
    cause: Cause | None = None
    """Why it ended, if nobody decided it."""
    outcome: OutcomeStatus | None = None
    finished: int | None = None
    summary: Text | None = None
    remembered_until: int | None = None
    remembered_from: str | None = None
    erased: int | None = None
    similar: Sequence[StoredSimilar] = ()
    in_doubt: bool = False
    doubted: bool = False
    """Of a closed one: that it was in doubt."""
    grants_permission: bool = False
    bar: Bar | None = None
    """This and `has_voted` are about the decider that it was read for."""
    has_voted: bool = False

    def read_request(self) -> Request:
        return read_request(self.request.data) if self.request else Request("", "", None, None)

    def read_terms(self) -> ApprovalTerms:
        return msgspec.json.decode(self.terms, type=ApprovalTerms)

    def read_secrets(self) -> list[Path]:
        return read_paths(self.secrets.data) if self.secrets else []

    def current(self) -> Shown:
        """The arguments that would run now."""
        text = self.edited or self.arguments
        return Shown(msgspec.json.decode(text.data) if text else {}, self.read_secrets())


read_request = msgspec.json.Decoder(Request).decode
read_paths = msgspec.json.Decoder(list[Path]).decode


def encode_terms(terms: ApprovalTerms) -> str:
    """Without nulls, which Lua would take for true."""
    fields = msgspec.structs.asdict(terms)
    return encode({name: value for name, value in fields.items() if value is not None}).decode()


def summary_of(result: Result) -> bytes | None:
    """The start of what the model was told, if the call waited for an approval."""
    if not any(event.kind == "approval" for event in result.log.events):
        return None
    text = result.content
    if text is None:
        text = bytes(memoryview(result.value)[: 4 * _LONGEST_SUMMARY + 4]).decode(errors="ignore")
    return (text if len(text) <= _LONGEST_SUMMARY else f"{text[:_LONGEST_SUMMARY]}…").encode(errors="replace")
