"""What a runner remembers, in case Redis forgets. scripts/lib/doubt.lua explains why."""

from collections import deque
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Raw, Struct

from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.wire import Record

_MOST_BYTES = 8 << 20
_BYTES_AN_ENTRY = 150
_BYTES_A_PAGE = 20_000


class Testimony(Record):
    runner: str
    runs: Sequence[Raw]
    others: Sequence[str]
    """The runners that it saw join."""
    is_last: bool = False
    complete: bool = False


class _Heard(Struct, gc=False):
    runner: str
    exchange: int
    runs: bytes
    """A JSON list."""
    newcomers: Sequence[str]


class Witness:
    """The calls that may not repeat and that this runner began, and the runners that it saw join."""

    def __init__(self) -> None:
        self._runner = ""
        self._heard: deque[_Heard] = deque()
        self._size = 0
        self._forgotten_up_to = 0

    def join_as(self, runner: str) -> None:
        self._runner, self._forgotten_up_to = runner, 0

    def remember(self, exchange: int, runs: Sequence[Raw], newcomers: Sequence[str]) -> None:
        heard = _Heard(self._runner, exchange, encode(runs), newcomers)
        self._heard.append(heard)
        self._size += len(heard.runs) + _BYTES_AN_ENTRY
        while self._size > _MOST_BYTES:
            oldest = self._heard.popleft()
            self._size -= len(oldest.runs) + _BYTES_AN_ENTRY
            if oldest.runner == self._runner:
                self._forgotten_up_to = oldest.exchange

    def testify(self, after: int, before: int, kept_in_touch: bool) -> Iterator[Testimony]:
        """All that it knows from the exchanges between those two, in pages."""
        runs: list[Raw] = []
        others, size = set[str](), 0
        for heard in list(self._heard):
            is_own = heard.runner == self._runner
            # Redis may lack what was done under an earlier id only if it lacks all of the present one's.
            may_be_lost = after < heard.exchange < before if is_own else after == 0
            if not may_be_lost:
                continue
            runs += msgspec.json.decode(heard.runs, type=list[Raw])
            others.update(heard.newcomers if is_own else ())
            if (size := size + len(heard.runs)) >= _BYTES_A_PAGE:
                yield Testimony(self._runner, runs, ())
                runs, size = [], 0
        complete = kept_in_touch and self._forgotten_up_to <= after
        yield Testimony(self._runner, runs, sorted(others), is_last=True, complete=complete)
