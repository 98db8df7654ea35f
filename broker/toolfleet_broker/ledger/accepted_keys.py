"""The keys under which this producer has had batches accepted.

Redis can forget a batch together with every worker that ran it. The producer that sends it again is then the
only one who knows that it is no new batch. See scripts/lib/doubt.lua.
"""

import time
from collections import OrderedDict
from typing import NamedTuple

MOST_KEYS = 20_000


class _Acceptance(NamedTuple):
    at: int
    """By Redis's clock."""
    forget_at: float


class AcceptedKeys:
    """Remembers the latest keys, each for `key_retention` seconds from its first batch."""

    def __init__(self, key_retention: float) -> None:
        self._key_retention = key_retention
        self._first: OrderedDict[str, _Acceptance] = OrderedDict()

    def first_accepted_at(self, key: str) -> int | None:
        first = self._first.get(key)
        return first.at if first and first.forget_at > time.monotonic() else None

    def note(self, key: str, at: int) -> None:
        if self.first_accepted_at(key) is None:
            self._first[key] = _Acceptance(at, time.monotonic() + self._key_retention)
        self._first.move_to_end(key)
        if len(self._first) > MOST_KEYS:
            self._first.popitem(last=False)
