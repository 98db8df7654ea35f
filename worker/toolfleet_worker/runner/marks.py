"""Gives each claimed call a mark in its runner's row, and reuses those that recovery no longer needs."""

from toolfleet_worker.runner.shared_memory import ENDED, LONGEST_TASK_ID, WAITING, Mark, Row


class Marks:
    def __init__(self, row: Row) -> None:
        self._row = row
        self._free: list[Mark] = []
        self._unreported: list[Mark] = []

    @property
    def left(self) -> int:
        return len(self._free) + self._row.capacity - self._row.status.marks_made

    def take(self, exchange: int, batch: int, index: int, tool: int, timeout: float, task_id: str) -> Mark:
        mark = self._free.pop() if self._free else self._row.new_mark()
        mark.exchange, mark.batch, mark.index, mark.tool = exchange, batch, index, tool
        mark.timeout, mark.task_id = timeout, task_id.encode()[:LONGEST_TASK_ID]
        mark.thread = mark.executor_thread = 0
        mark.stage = WAITING
        return mark

    def all_taken(self, exchange: int) -> None:
        """Every claim of this exchange has its mark, and none has begun."""
        self._row.status.marked_up_to = exchange

    def give_back(self, mark: Mark, began: bool) -> None:
        # Recovery takes a call with no mark to have begun, so only the mark of one that has not must stay.
        mark.stage = ENDED if began else WAITING
        (self._free if began else self._unreported).append(mark)

    def all_reported(self) -> None:
        self._free += self._unreported
        self._unreported.clear()

    def start_over(self) -> None:
        """A new session numbers its exchanges from 1 again."""
        for mark in self._row.marks():
            mark.exchange = 0
        self.all_taken(0)
