"""Has each runner load the tools for itself, where a fork of the loaded worker would not be safe.

A fork copies no thread, and shares each connection and open file, so that one runner could read the answer
to another's query. Such a runner instead executes the worker's own command line, as far as its pool.
"""

import fcntl
import os
import socket
import stat
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

_VARIABLE = "_TOOLFLEET_RUNNER"
_ENDING_SECONDS = 0.05
_PROGRAMS = ("toolfleet", "celery")


class Handover(msgspec.Struct):
    """What the worker passes to the program that a runner executes."""

    pid: int
    worker_name: str
    memory: int
    row: int
    sockets: list[int]


def fork_hazard() -> str | None:
    """What this process has that a fork must not inherit, if anything."""
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.name.startswith("Dummy-"):
            thread.join(_ENDING_SECONDS)
            if thread.is_alive():
                return f"the thread {thread.name!r}"
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # The listing's own.
            if os.get_inheritable(descriptor):  # It was given to the worker, as standard output is.
                continue
            mode, access = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if stat.S_ISSOCK(mode):
                return "a connection"
            if stat.S_ISREG(mode) and access != os.O_WRONLY:  # A log file is fine.
                return "an open file"
    return None


def can_reload() -> bool:
    """Only a known command is run again. A user's own script may do more than start a worker."""
    program = Path(sys.argv[0])
    return (program.parent.name if program.name == "__main__.py" else program.name) in _PROGRAMS


def reload_as_runner(worker_name: str, memory: int, row: int, sockets: list[socket.socket]) -> NoReturn:
    handover = Handover(os.getpid(), worker_name, memory, row, [each.fileno() for each in sockets])
    for descriptor in (memory, *handover.sockets):
        os.set_inheritable(descriptor, True)
    environment = {**os.environ, _VARIABLE: msgspec.json.encode(handover).decode()}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def take_handover() -> Handover | None:
    """If this process is such a runner, and not merely one that inherited its variables."""
    text = os.environ.pop(_VARIABLE, None)
    if text is None or (handover := msgspec.json.decode(text, type=Handover)).pid != os.getpid():
        return None
    for descriptor in (handover.memory, *handover.sockets):
        os.set_inheritable(descriptor, False)
    return handover
