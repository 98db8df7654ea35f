"""Results as they are stored, and as callers get them.

A chunk is results joined by commas. A runner or a producer makes a `Result`. Where the ledger ends a call by
itself, a script stores only the facts, as an `Ending`, and the words are given here. An erased batch has one
chunk, which is just the number of its calls.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from toolfleet_broker.ledger.records import NULL, AttemptLog, CallHead, Options
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.rendering import read_rendered
from toolfleet_registry.media import Media
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_registry.results import Results, Status, ToolResult

Cause = Literal[
    "cancelled",
    "deadline",
    "orphaned",
    "revoked",
    "operator",
    "gone",
    "denied",
    "expired",
    "doubt",
    "sent_before",
    "not_unique",
]

CAUSES: dict[Cause, str] = {
    "cancelled": "the batch was cancelled",
    "deadline": "the batch's deadline passed",
    "orphaned": "the call that submitted it was stopped",
    "revoked": "its Celery task was revoked",
    "operator": "an operator stopped it",
    "gone": "the batch is gone",
    "denied": "no reason was given.",
    "expired": "the request expired before anyone decided.",
    "doubt": "Redis has lost writes, and it can't be shown that the call had not run by then",
    "sent_before": "its batch was sent before, and those results are no longer kept",
    "not_unique": "it repeats an earlier call, whose result is no longer kept, so it did not run",
}
_MAY_HAVE_RUN_BEFORE = "But Redis has lost writes, so the tool may have run before."

ERASED = Outcome("cancelled", "Error: the call was erased, with any result that it had.")
"""What stands for a result that has yet to be delivered."""


class Result(Struct, array_like=True, gc=False):
    """With `text`, the value is the content. With no `content`, the content is the value's JSON."""

    index: int
    status: Status
    content: str | None
    finished: float | None
    log: AttemptLog
    value: Raw = NULL
    text: bool = False
    truncated: bool = False
    changes: Raw = NULL
    media: tuple[Media, ...] = ()
    duplicate_of: str | None = None

    @classmethod
    def of(
        cls, index: int, outcome: Outcome, finished: float | None, log: AttemptLog, changes: Raw = NULL
    ) -> "Result":
        assert outcome.status != "paused"
        return cls(
            index=index,
            status=outcome.status,
            content=outcome.content,
            finished=finished,
            log=log,
            value=Raw(outcome.value) if outcome.value else NULL,
            text=not outcome.value,
            truncated=outcome.truncated,
            changes=changes,
            media=outcome.media,
        )


class Ending(Struct):
    index: int
    status: Status
    cause: Cause
    at: int
    reason: str = ""
    log: str = "[]"
    running_since: int | None = None
    in_doubt: bool = False
    """Redis has lost writes since the batch came, so the log may lack an attempt."""
    alike: tuple[int, ...] = ()
    """Other calls with the same facts."""

    def as_results(self) -> list[Result]:
        first = self.as_result()
        return [first, *(msgspec.structs.replace(first, index=index) for index in self.alike)]

    def as_result(self) -> Result:
        log = read_log(self.log)
        if self.running_since:
            log.attempts += 1
            log.first_start, log.last_start = log.first_start or self.running_since, self.running_since
        return Result.of(
            self.index, self._outcome(may_have_run=log.attempts > 0 or self.in_doubt), self.at, log
        )

    def _outcome(self, may_have_run: bool) -> Outcome:
        why = self.reason or CAUSES[self.cause]
        if self.status == "denied":
            return outcomes.denied(f"{why} {_MAY_HAVE_RUN_BEFORE}" if self.in_doubt else why)
        if self.status == "invalid":
            return outcomes.invalid(why)
        if self.status == "lost":
            return Outcome(
                "lost", f"Error: the call was lost: {why}. The tool may have run, and was not run again."
            )
        effect = "The tool may have run." if may_have_run else "The tool did not run."
        return Outcome(self.status, f"Error: the call was {self.status}: {why}. {effect}")


read_log = msgspec.json.Decoder(AttemptLog).decode
_read_results = msgspec.json.Decoder(list[Result]).decode
_read_endings = msgspec.json.Decoder(list[Ending], strict=False).decode
_encode = msgspec.json.Encoder().encode
_INDEX = attrgetter("index")


def chunk_of(results: list[Result]) -> bytes:
    return _encode(results)[1:-1]


def read_chunks(chunks: Iterable[bytes]) -> list[Result]:
    results: list[Result] = []
    for chunk in chunks:
        if chunk.startswith(b"{"):
            results += [each for ending in _read_endings(b"[%b]" % chunk) for each in ending.as_results()]
        elif chunk.isdigit():
            results += [Result.of(index, ERASED, None, AttemptLog()) for index in range(int(chunk))]
        else:
            results += _read_results(b"[%b]" % chunk)
    return results


class Head(Struct):
    """What never changes about a batch. `created` is in ms."""

    id: str
    calls: Sequence[CallHead | ToolCall]
    options: Options
    created: int

    def tool_result(self, result: Result) -> ToolResult:
        call, log = self.calls[result.index], result.log
        content, value = read_rendered(result.content, b"" if result.text else result.value)
        return ToolResult(
            id=call.id,
            name=call.name,
            status=result.status,
            content=content,
            value=value,
            attempts=log.attempts,
            truncated=result.truncated,
            index=result.index,
            submitted_at=self.created / 1000,
            started_at=log.first_start and log.first_start / 1000,
            finished_at=(result.finished or self.created) / 1000,
            kind=call.kind,
            media=result.media,
            duplicate_of=result.duplicate_of,
        )

    def results(self, settled: list[Result]) -> Results:
        """All the batch's results in call order, with its state after their changes."""
        ordered = sorted(settled, key=_INDEX)
        changes = [msgspec.json.decode(each.changes) for each in ordered if each.changes != NULL]
        state = dict(self.options.state or ())
        return Results([self.tool_result(each) for each in ordered], state, changes, self.id)
