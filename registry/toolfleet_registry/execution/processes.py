"""Child processes for `process=True` tools: one call at a time each, reused, and killable.

Children are fresh interpreters, because forking a worker would copy its threads' locks and its Redis
connections. Pickles travel only over the private socket between a process and its own child.
"""

import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from toolfleet_registry.context import RunContext, environment
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.execution.threads import run_in_thread


class ProcessDied(ToolfleetError):
    """The child ended in the middle of a call."""


class ChildTraceback(Exception):
    """The traceback of an exception that a child raised, as that exception's cause."""


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # The child reads its standard input only to learn that this process is gone.
            self.process = subprocess.Popen(
                [sys.executable, "-m", "toolfleet_registry.execution.child", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={**environment(), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        self.connection = Connection(ours.detach())
        self.kill = weakref.finalize(self, _kill, self.process, os.getpid())

    async def ask(self, request: bytes) -> Any:
        try:
            value, error, traceback = await run_in_thread(self._exchange, request)
        except BaseException:
            self.kill()
            raise
        if error is not None:
            error.__cause__ = ChildTraceback(traceback)
        return value, error

    def _exchange(self, request: bytes) -> Any:
        try:
            self.connection.send_bytes(request)
            return self.connection.recv()
        except (EOFError, OSError):
            self.kill()
            raise ProcessDied(f"its process ended with code {self.process.wait()}") from None


def _kill(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


class Children:
    """The idle children of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._idle: list[_Child] = []

    async def warm_up(self) -> None:
        """Have a child ready."""
        self._idle.append(await self._take())

    async def run(self, ctx: RunContext, arguments: dict[str, Any], *binding: Any) -> Any:
        """Run one call in a child. Cancelling kills the child."""
        fields = ("identity", "session_id", "state", "batch_id", "call_id", "index", "attempt", "credential")
        request = cloudpickle.dumps(({name: getattr(ctx, name) for name in fields}, arguments, *binding))
        child = await self._take()
        answer, error = await child.ask(request)
        self._idle.append(child)
        if error is not None:
            raise error
        value, ctx.state = answer
        return value

    def close(self) -> None:
        """End the idle children."""
        while self._idle:
            self._idle.pop().kill()

    async def _take(self) -> _Child:
        while self._idle:
            child = self._idle.pop()
            if child.process.poll() is None:
                return child
        child = _Child()
        _, error = await child.ask(cloudpickle.dumps(self._reference()))
        if error is not None:
            child.kill()
            raise error
        return child

    def _reference(self) -> Any:
        """The function's module and name where `@tool` has taken its place there, else the function."""
        module, name = self._function.__module__, getattr(self._function, "__qualname__", "")
        named = getattr(sys.modules.get(module), name, None)
        if module != "__main__" and getattr(named, "function", None) is self._function:
            return module, name
        return self._function
