"""Keeps results on disk, while Redis has no room for them and the runner has too many."""

import tempfile
from typing import IO

from msgspec import Struct


class Spilled(Struct, gc=False):
    start: int
    size: int


class Spill:
    """The file has no name, and is gone once everything in it has been read."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._unread = 0

    def write(self, data: bytes) -> Spilled:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        place = Spilled(self._file.seek(0, 2), len(data))
        self._file.write(data)
        self._unread += 1
        return place

    def read(self, place: Spilled) -> bytes:
        assert self._file is not None
        self._file.seek(place.start)
        data = self._file.read(place.size)
        self._unread -= 1
        if not self._unread:
            self._file.close()
            self._file = None
        return data
