"""Decides when a runner should make way for a fresh one."""

import psutil

from toolfleet_worker.runner.calls import Calls
from toolfleet_worker.runner.plan import CALLS, THREADS, Assignment
from toolfleet_worker.runner.worker import Worker

HUNG_SECONDS = 5.0
"""How long past its timeout a thread gets to finish by itself."""


class Retirement:
    def __init__(self, worker: Worker, assignment: Assignment, calls: Calls) -> None:
        self._worker, self._calls = worker, calls
        slots = assignment.slots
        self._most_hung = min(slots[CALLS], slots.get(THREADS, slots[CALLS])) / 2
        self._started = 0

    def reason(self, newly_started: int) -> str | None:
        worker = self._worker
        if worker.in_process:
            return None
        self._started += newly_started
        overdue = {each: -left for each in self._calls.lingering if (left := each.time_left()) <= 0}
        if len(overdue) >= self._most_hung or any(seconds > HUNG_SECONDS for seconds in overdue.values()):
            tools = ", ".join(sorted({attempt.tool.name for attempt in overdue}))
            return f"{len(overdue)} of its threads hang in {tools}, and only its exit can end them"
        if worker.most_calls and self._started >= worker.most_calls:
            return f"it has run {self._started} calls"
        if worker.most_kilobytes and self._started:
            kilobytes = psutil.Process().memory_info().rss // 1024
            if kilobytes > worker.most_kilobytes:
                return f"it uses {kilobytes} KiB of memory, and may use {worker.most_kilobytes}"
        return None
