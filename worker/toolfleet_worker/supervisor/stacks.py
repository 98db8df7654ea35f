"""Reads the stacks that Python's `faulthandler` writes when a runner crashes, or is asked for them."""

import re
from typing import NamedTuple

_THREAD = re.compile(r"^(Current thread|Thread) 0x([0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE)
_MOST_LINES = 12


class Stacks(NamedTuple):
    by_thread: dict[int, str]
    """The innermost frames first."""
    signalled: int | None
    """The thread that got the signal. After a segmentation fault it is the one that caused it."""

    @classmethod
    def read(cls, dump: bytes) -> "Stacks":
        by_thread, signalled = {}, None
        for kind, number, frames in _THREAD.findall(dump.decode(errors="replace")):
            by_thread[int(number, 16)] = "\n".join(frames.splitlines()[:_MOST_LINES])
            if kind == "Current thread":
                signalled = int(number, 16)
        return cls(by_thread, signalled)
