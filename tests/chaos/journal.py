"""Reads what the tools and the decider wrote to the journal, a file outside Redis."""

from collections import defaultdict
from typing import NamedTuple


class Entry(NamedTuple):
    event: str
    call: str
    attempt: int
    worker: int
    amount: int


class Journal:
    def __init__(self, path):
        self.path, self._offset, self._calls = path, 0, defaultdict(list)

    def write(self, entry):
        with self.path.open("a") as file:
            file.write(" ".join(map(str, entry)) + "\n")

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
