"""Forks runners from a process that has loaded the tools and does nothing else.

The worker's main process has threads and connections, which a fork would copy in the middle of their work.
The fork server is split off before it has any. It also ends the runners when the main process is gone.
"""

import asyncio
import gc
import os
import select
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from celery.platforms import set_pdeathsig

from toolfleet_registry.execution.stop_signals import outlive_stop_signals

RunnerMain = Callable[[int, list[socket.socket]], int]
"""Gets its row and its sockets, and returns the exit code."""

_REQUEST = struct.Struct("i")
_EVENT = struct.Struct("?ii")
"""Whether the runner has exited, its row, and its exit code or else its process id."""
_MOST_SOCKETS = 2
_CELERYS_SIGNALS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1)


class Process(NamedTuple):
    pid: int
    """0 if the fork failed."""
    exited: asyncio.Future[int]
    """The exit code, or the negative number of the signal that killed it."""


class ForkServer:
    """The main process's side."""

    error: BaseException | None = None

    def __init__(self, main: RunnerMain) -> None:
        self._socket, theirs = socket.socketpair()
        _flush()
        gc.freeze()  # The collector would write to every object, and so copy the pages that runners share.
        self._pid = os.fork()
        if self._pid == 0:
            self._socket.close()
            exit_after(lambda: _Server(theirs, main).serve())
        theirs.close()
        self._starting: dict[int, asyncio.Future[Process]] = {}
        self._running: dict[int, Process] = {}

    async def watch(self) -> None:
        """Hear of starts and exits. Returns if the fork server dies, and its runners with it."""
        loop, received = asyncio.get_running_loop(), b""
        self._socket.setblocking(False)
        with suppress(ConnectionError):
            while data := await loop.sock_recv(self._socket, _EVENT.size - len(received)):
                received += data
                if len(received) == _EVENT.size:
                    self._hear(*_EVENT.unpack(received))
                    received = b""
        for row, process in list(self._running.items()):
            self.signal(process, signal.SIGKILL)
            self._hear(True, row, -signal.SIGKILL)
        for starting in self._starting.values():
            starting.set_exception(ConnectionError("the fork server died"))

    def _hear(self, has_exited: bool, row: int, number: int) -> None:
        if has_exited:
            self._running.pop(row).exited.set_result(number)
        else:
            self._running[row] = Process(number, asyncio.get_running_loop().create_future())
            self._starting.pop(row).set_result(self._running[row])

    async def start(self, row: int, sockets: list[socket.socket]) -> Process:
        """Takes the sockets over."""
        try:
            socket.send_fds(self._socket, [_REQUEST.pack(row)], [each.fileno() for each in sockets])
            self._starting[row] = asyncio.get_running_loop().create_future()
            return await asyncio.shield(self._starting[row])
        finally:
            for each in sockets:
                each.close()

    def signal(self, process: Process, number: int) -> None:
        if process.pid and not process.exited.done():
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)

    def close(self) -> None:
        """End the fork server, and any runner that is left."""
        self._socket.close()
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


class _Server:
    def __init__(self, supervisor: socket.socket, main: RunnerMain) -> None:
        self._supervisor, self._main = supervisor, main
        self._rows: dict[int, int] = {}
        self._signalled, self._on_signal = socket.socketpair()

    def serve(self) -> int:
        for number in _CELERYS_SIGNALS:
            signal.signal(number, lambda *_: None)
        outlive_stop_signals()
        self._on_signal.setblocking(False)
        signal.set_wakeup_fd(self._on_signal.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            with suppress(ConnectionError):
                while self._step():
                    pass
        finally:
            for pid in self._rows:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        return 0

    def _step(self) -> bool:
        readable, _, _ = select.select([self._supervisor, self._signalled], [], [])
        if self._signalled in readable:
            self._signalled.recv(4096)
            self._reap()
        if self._supervisor in readable:
            request, descriptors, _, _ = socket.recv_fds(self._supervisor, _REQUEST.size, _MOST_SOCKETS)
            if not request:
                return False
            (row,) = _REQUEST.unpack(request)
            self._fork(row, [socket.socket(fileno=each) for each in descriptors])
        return True

    def _reap(self) -> None:
        while self._rows:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            self._supervisor.sendall(
                _EVENT.pack(True, self._rows.pop(pid), os.waitstatus_to_exitcode(status))
            )

    def _fork(self, row: int, sockets: list[socket.socket]) -> None:
        try:
            pid = os.fork()
        except OSError:  # Out of memory or of processes. The supervisor tries again later.
            traceback.print_exc()
            self._supervisor.sendall(_EVENT.pack(False, row, 0) + _EVENT.pack(True, row, 1))
        else:
            if pid == 0:
                exit_after(lambda: self._become_runner(row, sockets))
            self._rows[pid] = row
            self._supervisor.sendall(_EVENT.pack(False, row, pid))
        for each in sockets:
            each.close()

    def _become_runner(self, row: int, sockets: list[socket.socket]) -> int:
        set_pdeathsig("SIGKILL")
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for each in (self._supervisor, self._signalled, self._on_signal):
            each.close()
        for each in sockets:
            each.set_inheritable(False)
        return self._main(row, sockets)


def exit_after(main: Callable[[], int]) -> NoReturn:
    """A forked process must not return into its parent's code, or run its exit handlers."""
    code = 1
    try:
        code = main()
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(code)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
