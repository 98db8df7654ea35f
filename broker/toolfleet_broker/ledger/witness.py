"""What a runner remembers, in case Redis forgets. scripts/lib/doubt.lua explains why."""

from collections import deque
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Raw, Struct

from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.runners import Testimony

_MOST_BYTES = 8 << 20
_BYTES_AN_ENTRY = 150
_BYTES_A_PAGE = 20_000


class _Heard(Struct, gc=False):
    exchange: int
    runs: bytes
    """A JSON list."""
    newcomers: Sequence[str]


class Witness:
    """The calls that may not repeat and that this runner began, and the runners that it saw join."""

    def __init__(self, runner: str) -> None:
        self._runner = runner
        self._heard: deque[_Heard] = deque()
        self._size = 0
        self._forgotten_up_to = 0

    def remember(self, exchange: int, runs: Sequence[Raw], newcomers: Sequence[str]) -> None:
        heard = _Heard(exchange, encode(runs), newcomers)
        self._heard.append(heard)
        self._size += len(heard.runs) + _BYTES_AN_ENTRY
        while self._size > _MOST_BYTES:
            oldest = self._heard.popleft()
            self._size -= len(oldest.runs) + _BYTES_AN_ENTRY
            self._forgotten_up_to = oldest.exchange

    def testify(self, after: int, kept_in_touch: bool) -> Iterator[Testimony]:
        """All that it knows from the exchanges after that one, in pages."""
        runs: list[Raw] = []
        others, size = set[str](), 0
        for heard in [each for each in self._heard if each.exchange > after]:
            runs += msgspec.json.decode(heard.runs, type=list[Raw])
            others.update(heard.newcomers)
            if (size := size + len(heard.runs)) >= _BYTES_A_PAGE:
                yield Testimony(self._runner, runs, ())
                runs, size = [], 0
        complete = kept_in_touch and self._forgotten_up_to <= after
        yield Testimony(self._runner, runs, sorted(others), is_last=True, complete=complete)
