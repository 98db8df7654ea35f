"""Starts runners as threads of this process, for `Fleet.local`. They can't be signalled or killed."""

import asyncio
import os
import socket
import threading
from contextlib import suppress

from toolfleet_worker.supervisor.fork_server import Process, RunnerMain


class RunnerThreads:
    """Has `ForkServer`'s methods."""

    def __init__(self, main: RunnerMain) -> None:
        self._main = main
        self.error: BaseException | None = None

    async def watch(self) -> None:
        await asyncio.Event().wait()

    async def start(self, row: int, sockets: list[socket.socket]) -> Process:
        loop = asyncio.get_running_loop()
        process = Process(os.getpid(), loop.create_future())

        def run() -> None:
            try:
                code = self._main(row, sockets)
            except BaseException as error:
                self.error, code = error, 1
            for each in sockets:
                each.close()
            with suppress(RuntimeError):  # The supervisor gave up waiting.
                loop.call_soon_threadsafe(process.exited.set_result, code)

        threading.Thread(target=run, name="toolfleet-runner", daemon=True).start()
        return process

    def signal(self, process: Process, number: int) -> None:
        pass

    def close(self) -> None:
        pass
