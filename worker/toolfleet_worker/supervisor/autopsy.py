"""What a dead runner's marks and stacks say of each call that it held."""

import signal
from enum import Enum, auto
from typing import NamedTuple

from toolfleet_worker.runner.shared_memory import (
    ENDED,
    NO_MARK,
    PREPARING,
    RUNNING,
    WAITING,
    Mark,
    Row,
    batch_number,
)
from toolfleet_worker.supervisor.stacks import Stacks
from toolfleet_worker.supervisor.watchdog import Verdict


class Part(Enum):
    """A call's part in its runner's death."""

    UNSTARTED = auto()
    BYSTANDER = auto()
    SUSPECT = auto()
    OVERDUE = auto()
    """The runner was killed to enforce its timeout."""


class Finding(NamedTuple):
    part: Part
    began: bool
    timeout: float = 0


class Autopsy(NamedTuple):
    cause: str
    """Completes "the runner …"."""
    stack: str
    blamed_tools: set[int]
    marked_up_to: int
    findings: dict[tuple[int, int, int], Finding]

    @classmethod
    def of(cls, row: Row, code: int, stacks: Stacks, verdict: Verdict | None) -> "Autopsy":
        marks = [mark for mark in row.marks() if mark.stage]
        if verdict:
            blamed, part = verdict.overdue, Part.OVERDUE
            cause = "was killed, because " + (
                "a call blocked it past its timeout" if blamed else "it was blocked"
            )
        else:
            blamed, part = _suspects(row, marks, code, stacks), Part.SUSPECT
            cause = (
                f"was ended by signal {-code} ({signal.strsignal(-code)})"
                if code < 0
                else f"exited with code {code}"
            )
        positions = {mark.position for mark in blamed}
        findings = {
            (mark.exchange, mark.batch, mark.index): Finding(
                part
                if mark.position in positions
                else Part.UNSTARTED
                if mark.stage < RUNNING
                else Part.BYSTANDER,
                mark.stage in (RUNNING, ENDED),
                mark.timeout,
            )
            for mark in marks
        }
        thread = blamed[0].thread if verdict and len(blamed) == 1 else 0
        stack = stacks.by_thread.get(thread or stacks.signalled or 0, "")
        return cls(cause, stack, {mark.tool for mark in blamed}, row.status.marked_up_to, findings)

    def finding(self, exchange: int, batch: str, index: int) -> Finding | None:
        """None where the marks can't tell, as when Redis has forgotten a result whose mark was reused."""
        if exchange > self.marked_up_to:
            return Finding(Part.UNSTARTED, began=False)
        return self.findings.get((exchange, batch_number(batch), index))


def _suspects(row: Row, marks: list[Mark], code: int, stacks: Stacks) -> list[Mark]:
    """The fewest calls among which the cause must be."""
    active = [mark for mark in marks if mark.stage not in (WAITING, ENDED)]
    in_threads = [mark for mark in active if mark.stage == RUNNING and mark.thread]
    if faulted := [mark for mark in active if stacks.signalled in (mark.thread, mark.executor_thread)]:
        return faulted
    if row.status.on_loop != NO_MARK and stacks.signalled in (None, row.status.loop_thread):
        return [row.mark(row.status.on_loop), *in_threads]
    if code == -signal.SIGKILL:
        # It came from outside, while every coroutine was waiting. There can be thousands of those.
        return in_threads + [mark for mark in active if mark.stage == PREPARING]
    return active
