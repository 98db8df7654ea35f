"""What the tools and the deciders write to the journal, a file outside Redis."""

import os
import time
from collections import defaultdict
from typing import NamedTuple


class Entry(NamedTuple):
    event: str
    call: str
    attempt: int
    worker: int
    """The id of its main process or, for a vote, the number of the voter."""
    amount: int
    process: int
    at: int
    """In ms."""

    @classmethod
    def now(cls, event, call, attempt=0, worker=0, amount=0):
        return cls(event, call, attempt, worker, amount, os.getpid(), now())

    def __str__(self):
        return " ".join(map(str, self))


def now():
    return time.time_ns() // 1_000_000


class Journal:
    def __init__(self, path):
        self.path, self._offset, self._calls = path, 0, defaultdict(list)

    def write(self, entry):
        with self.path.open("a") as file:
            file.write(f"{entry}\n")

    def calls(self):
        """Each call's entries, in the order they were written."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole_lines = file.read().rpartition(b"\n")[0]
        self._offset += len(whole_lines) + bool(whole_lines)
        for line in whole_lines.decode().splitlines():
            event, call, *numbers = line.split()
            self._calls[call].append(Entry(event, call, *map(int, numbers)))
        return self._calls

    def find(self, event, ids=None):
        calls = self.calls()
        return [entry for id in ids or list(calls) for entry in calls[id] if entry.event == event]
