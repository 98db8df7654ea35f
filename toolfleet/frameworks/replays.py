"""Batch keys that are the same when a framework replays a call, and differ for any two other calls."""

import hashlib
import threading
from collections import OrderedDict

from toolfleet_registry.execution.rendering import to_wire


def replay_key(*parts: object) -> str:
    return hashlib.sha256(to_wire(parts)).hexdigest()


class Repeats:
    """Numbers the identical calls that one execution of a step makes. A replay counts from 0 again."""

    def __init__(self, remembered: int = 10_000) -> None:
        self._remembered = remembered
        self._counts: OrderedDict[tuple[float, int, str], int] = OrderedDict()
        self._forgotten_until = 0.0
        self._lock = threading.Lock()

    def number(self, key: str, started_at: float, attempt: int) -> str | None:
        """`key` with its number, or None where the count may be lost: no key is safer than another call's."""
        entry = (started_at, attempt, key)
        with self._lock:
            if started_at <= self._forgotten_until:
                return None
            count = self._counts[entry] = self._counts.get(entry, -1) + 1
            if len(self._counts) > self._remembered:
                (oldest, _, _), _ = self._counts.popitem(last=False)
                self._forgotten_until = max(self._forgotten_until, oldest)
        return f"{key}-{count}"
