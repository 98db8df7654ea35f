"""The main program of a `process=True` tool's child process."""

import asyncio
import importlib
import inspect
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from toolfleet_registry.context import RunContext, current_call
from toolfleet_registry.execution.rendering import portable
from toolfleet_registry.tools.function import bind


class _Server:
    function: Callable[..., Any]

    def load(self, reference: Any) -> None:
        if isinstance(reference, tuple):
            reference = getattr(importlib.import_module(reference[0]), reference[1]).function
        self.function = reference

    def call(self, request: Any) -> Any:
        fields, *binding = request
        ctx = RunContext(**fields)
        current_call.set(ctx)
        value = bind(self.function, ctx, *binding)()
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        return portable(value), ctx.state


def _answer(handle: Callable[[Any], Any], request: bytes) -> Any:
    try:
        return cloudpickle.dumps((handle(pickle.loads(request)), None, ""))
    except BaseException as error:
        trace = traceback.format_exc()
        with suppress(Exception):
            answer = cloudpickle.dumps((None, error, trace))
            if str(pickle.loads(answer)[1]) == str(error):
                return answer
        # Many exceptions don't survive pickling. Keep the name and the message.
        return cloudpickle.dumps((None, type(type(error).__name__, (Exception,), {})(str(error)), trace))


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    threading.Thread(target=_die_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    connection, server = Connection(int(sys.argv[1])), _Server()
    os.set_inheritable(connection.fileno(), False)
    with suppress(EOFError, ConnectionError):
        connection.send_bytes(_answer(server.load, connection.recv_bytes()))
        while True:
            answer = _answer(server.call, connection.recv_bytes())
            sys.stdout.flush()
            connection.send_bytes(answer)


if __name__ == "__main__":
    main()
