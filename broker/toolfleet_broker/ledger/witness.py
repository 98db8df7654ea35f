"""What a worker remembers, in case Redis forgets. scripts/lib/inquiries.lua explains why."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Raw, Struct

from toolfleet_broker.ledger.notebook import SIZE, Notebook
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.wire import Record

_BYTES_A_PAGE = 20_000


class Testimony(Record):
    runner: str
    runs: Sequence[Raw]
    others: Sequence[str] = ()
    """The runners that it saw join."""
    is_last: bool = False
    complete: bool = False


class _Note(Struct, array_like=True, gc=False):
    """What one reply said. `at` is Redis's time."""

    runner: str
    exchange: int
    at: int
    runs: Sequence[Raw]
    newcomers: Sequence[str]


_read_notes = msgspec.json.Decoder(_Note).decode_lines


class Witness:
    """The calls that may not repeat and that this runner began, and the runners that it saw join.

    It outlasts each session, since a runner that joins anew still knows what it began.
    """

    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook
        self._runner = ""
        self._forgotten_up_to = self._forgotten_next = 0

    def join_as(self, runner: str) -> None:
        self._runner, self._forgotten_up_to, self._forgotten_next = runner, 0, 0

    def remember(self, exchange: int, at: int, runs: Sequence[Raw], newcomers: Sequence[str]) -> None:
        if self._notebook.add(encode(_Note(self._runner, exchange, at, runs, newcomers)) + b"\n"):
            self._forgotten_up_to, self._forgotten_next = self._forgotten_next, exchange - 1

    def testify(self, after: int, before: int, kept_in_touch: bool) -> Iterator[Testimony]:
        """All that it knows from the exchanges between those two, in pages."""
        complete = kept_in_touch and self._forgotten_up_to <= after
        notes = _read_notes(self._notebook.read())
        own = [note for note in notes if note.runner == self._runner and after < note.exchange < before]
        # Redis may lack what was done under an earlier id only if it lacks all of the present one's.
        earlier = [note for note in notes if note.runner != self._runner and after == 0]
        yield from _pages(self._runner, earlier + own)
        others = {newcomer for note in own for newcomer in note.newcomers}
        yield Testimony(self._runner, (), sorted(others), is_last=True, complete=complete)


class Legacy:
    """The latest notes of runners that have exited, which their supervisor keeps."""

    def __init__(self) -> None:
        self._notes: deque[bytes] = deque()
        self._size = 0

    def inherit(self, notebook: Notebook) -> None:
        if notes := notebook.read():
            self._notes.append(notes)
            self._size += len(notes)
        while self._size > SIZE:
            self._size -= len(self._notes.popleft())

    def testify(self, since: int) -> Iterator[Testimony]:
        """What they began from this time of Redis's on. It does not claim to be complete."""
        return _pages("", [note for notes in self._notes for note in _read_notes(notes) if note.at >= since])


def _pages(runner: str, notes: Iterable[_Note]) -> Iterator[Testimony]:
    runs: list[Raw] = []
    size = 0
    for note in notes:
        runs += note.runs
        if (size := size + sum(map(len, note.runs))) >= _BYTES_A_PAGE:
            yield Testimony(runner, runs)
            runs, size = [], 0
    if runs:
        yield Testimony(runner, runs)
