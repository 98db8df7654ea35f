"""Counts what each script asks of Redis. Unlike its time, that is the same on a busy machine."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Work:
    commands: int = 0
    words: int = 0
    """The commands' names and arguments."""


@contextmanager
def script_work(server):
    """Yields a list, which afterwards has the `Work` of each script that ran meanwhile."""
    scripts, last = [], os.urandom(8).hex()

    def count(lines):
        for line in lines:
            source, _, command = line.partition(b"] ")
            if source.endswith(b"lua"):
                scripts[-1].commands += 1
                scripts[-1].words += command.count(b'" "') + 1
            elif command[:5].upper() == b'"EVAL':
                scripts.append(Work())
            elif last.encode() in command:
                return

    with socket.create_connection(("127.0.0.1", server.port)) as monitor, ThreadPoolExecutor(1) as pool:
        monitor.sendall(b"MONITOR\r\n")
        lines = monitor.makefile("rb")
        assert lines.readline() == b"+OK\r\n"
        counting = pool.submit(count, lines)
        try:
            yield scripts
        finally:
            server.client.echo(last)
            counting.result()
