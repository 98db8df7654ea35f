"""The JSON that is stored in Redis, in format 1. Scripts pass it on as text, so numbers stay exact.

A change here that an earlier release could not read needs a new `FORMAT` in scripts/lib/base.lua.
"""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.results import Status

NULL = Raw(b"null")
CALLS, SOLO, PROBES, ERRANDS = "c", "s", "p", "e"
"""The first letter of a lane's name."""

encode = msgspec.json.Encoder().encode


class Options(Struct, omit_defaults=True):
    """What a batch says to every one of its calls."""

    timeout: float | None = None
    retries: int = 0
    identity: str | None = None
    session_id: str | None = None
    state: dict[str, Any] | None = None
    trace: dict[str, str] | None = None
    probe: Literal["when", "edit"] | None = None


class StoredCall(Struct, array_like=True, gc=False):
    index: int
    id: str
    arguments: Raw
    pause: bool = False


class Event(Struct, array_like=True):
    """Something that happened to a call before its last attempt, from and to these times in ms."""

    kind: str
    start: float
    end: float
    detail: str = ""


class Progress(Struct, array_like=True, gc=False):
    attempts: int = 0
    started: float | None = None
    crashes: int = 0
    cleared: str | None = None
    events: tuple[Event, ...] = ()
    claimed: float | None = None


class Record(Struct, array_like=True, gc=False):
    """A result. With `text`, the value is the content; with no `content`, the content is the value's JSON."""

    index: int
    status: Status
    content: str | None
    finished: float | None
    progress: Progress
    value: Raw = NULL
    text: bool = False
    truncated: bool = False
    changes: Raw = NULL

    @classmethod
    def of(
        cls, index: int, outcome: Outcome, finished: float | None, progress: Progress, changes: Raw = NULL
    ) -> "Record":
        assert outcome.status != "paused"
        value = Raw(outcome.value) if outcome.value else NULL
        text, cut = not outcome.value, outcome.truncated
        return cls(index, outcome.status, outcome.content, finished, progress, value, text, cut, changes)


class Request(Struct):
    """What an approver is shown beside the arguments."""

    call_id: str
    description: str
    identity: str | None
    session_id: str | None


class CatalogEntry(Struct):
    """What the fleet knows of a tool, whether or not a worker that has it is up."""

    queue: str
    retries: int | None
    idempotent: bool
    conditional: bool


class WorkerInfo(Struct):
    name: str
    pid: int
    concurrency: int
    queues: list[str]
    webhook_allow: list[str]
