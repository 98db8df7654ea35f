"""A server as a child process, with one message a line on its pipes.

The SDK's own transport hands each message through two more tasks, which costs about as much as the rest
of a call. It also logs stray output unmasked, and takes a line of any length.
"""

import asyncio
import json
import os
import signal
from asyncio.subprocess import PIPE, SubprocessStreamProtocol
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self, TextIO

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from toolfleet_registry.mcp.endpoint import MAX_MESSAGE_BYTES, Endpoint
from toolfleet_registry.mcp.stderr import logged_stderr

_EXIT_SECONDS = 2.0


@asynccontextmanager
async def start_server(endpoint: Endpoint) -> AsyncIterator[tuple["_Pipes", "_Pipes"]]:
    """The read stream and the write stream that the SDK's client takes."""
    loop = asyncio.get_running_loop()
    with logged_stderr(endpoint) as log:
        transport, child = await loop.subprocess_exec(
            lambda: _Child(loop),
            *endpoint.command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=log,
            env=get_default_environment() | dict(endpoint.env),
            cwd=endpoint.cwd,
            start_new_session=True,
        )
        assert child.stdout and child.stdin
        pipes = _Pipes(child.stdout, child.stdin, log)
        try:
            yield pipes, pipes
        finally:
            try:
                with anyio.CancelScope(shield=True):
                    child.stdin.close()
                    await _stop(transport.get_pid(), child.exited)
            finally:
                transport.close()


async def _stop(group: int, exited: asyncio.Event) -> None:
    """The specification's order: the end of its input, then SIGTERM, then SIGKILL.

    The whole group is signalled, because a launcher such as npx is not the server itself.
    """
    with anyio.move_on_after(_EXIT_SECONDS):
        await exited.wait()
    if not exited.is_set():
        for stop in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError), anyio.move_on_after(_EXIT_SECONDS):
                os.killpg(group, stop)
                await exited.wait()


class _Child(SubprocessStreamProtocol):
    """Says when the process exits. asyncio's own wait also needs its children to close the pipes."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(MAX_MESSAGE_BYTES, loop)
        self.exited = asyncio.Event()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()


class _Pipes:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, log: TextIO) -> None:
        self._reader = reader
        self._writer = writer
        self._log = log

    async def send(self, item: SessionMessage) -> None:
        """Never waits: what is unsent is bounded by the calls in flight."""
        if self._writer.is_closing():
            raise anyio.BrokenResourceError
        self._writer.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            while line := await self._reader.readline():
                if message := _parse(line):
                    return message
                print(line.decode(errors="replace").rstrip(), file=self._log, flush=True)
        except ValueError:
            print(f"[a message over {MAX_MESSAGE_BYTES} bytes ended the session]", file=self._log, flush=True)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """`start_server` closes the pipes."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        pass


def _parse(line: bytes) -> SessionMessage | None:
    with suppress(ValueError):
        return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
    # The tool has run, so a bad byte, or half an emoji from a cut JavaScript string, must not lose its reply.
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
        return SessionMessage(
            jsonrpc_message_adapter.validate_json(text.encode(errors="replace"), by_name=False)
        )
    return None
