"""The supervisor's side of one runner."""

import asyncio
import signal
import socket
from contextlib import suppress
from typing import Protocol

from toolfleet_worker.runner.interrupts import SAMPLE_SIGNAL
from toolfleet_worker.runner.main import DUMP_SIGNAL
from toolfleet_worker.runner.messages import Assign, Channel
from toolfleet_worker.runner.plan import Assignment
from toolfleet_worker.runner.shared_memory import Row
from toolfleet_worker.supervisor.autopsy import Autopsy
from toolfleet_worker.supervisor.fork_server import Process
from toolfleet_worker.supervisor.stacks import Stacks
from toolfleet_worker.supervisor.watchdog import Verdict, Watchdog

_DUMP_SECONDS = 0.2


class Launcher(Protocol):
    error: BaseException | None
    """What a runner raised, where that is known."""

    async def watch(self) -> None: ...
    async def start(self, row: int, sockets: list[socket.socket]) -> Process: ...
    def signal(self, process: Process, number: int) -> None: ...
    def close(self) -> None: ...


class RunnerHandle:
    def __init__(
        self,
        launcher: Launcher,
        process: Process,
        assignment: Assignment,
        row: Row,
        channel: Channel,
        dumps: socket.socket,
        watchdog: Watchdog,
    ) -> None:
        self._launcher, self._dumps = launcher, dumps
        self.process, self.assignment, self.row = process, assignment, row
        self.channel, self.watchdog = channel, watchdog
        self.token: str | None = None
        self.joined: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        """False if it exited first."""
        self.has_drained = False
        self.leaving = asyncio.Event()
        """Set once it claims nothing more."""
        self._verdict: Verdict | None = None

    @classmethod
    async def start(
        cls, launcher: Launcher, assignment: Assignment, row: Row, longest_stall: float
    ) -> "RunnerHandle":
        (ours, theirs), (dumps, their_dumps) = socket.socketpair(), socket.socketpair()
        # Neither side may wait here: the runner writes as it dies, and the supervisor reads afterwards.
        dumps.setblocking(False)
        their_dumps.setblocking(False)
        their_dumps.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
        process = await launcher.start(row.number, [theirs, their_dumps])
        channel = await Channel.open(ours)
        channel.send(Assign(assignment))
        watchdog = Watchdog(row, process.pid, longest_stall)
        return cls(launcher, process, assignment, row, channel, dumps, watchdog)

    @property
    def is_working(self) -> bool:
        return self.joined.done() and not (self.leaving.is_set() or self.watchdog.stalled_for)

    def kill(self) -> None:
        self._launcher.signal(self.process, signal.SIGKILL)

    def check(self) -> None:
        """Have a stalled runner find what blocks it, or kill it if that is the only way."""
        if self._verdict:
            return
        self._verdict = self.watchdog.check()
        if self._verdict:
            self._launcher.signal(self.process, DUMP_SIGNAL)
            asyncio.get_running_loop().call_later(_DUMP_SECONDS, self.kill)
        elif self.watchdog.stalled_for:
            self._launcher.signal(self.process, SAMPLE_SIGNAL)

    def autopsy(self) -> Autopsy:
        """Once it has exited. After this its row is free for another."""
        dump = b""
        with self._dumps, suppress(OSError):
            while data := self._dumps.recv(1 << 20):
                dump += data
        self.channel.close()
        return Autopsy.of(self.row, self.process.exited.result(), Stacks.read(dump), self._verdict)
