"""Sends a migration's commands, under a lock that lets one client migrate at a time."""

import os
from collections.abc import Sequence
from typing import Any

from toolfleet_broker.ledger.scripts import script
from toolfleet_broker.ledger.wire import Record, encode_request, evaluate
from toolfleet_broker.redis.connection import Connection

Command = Sequence[str | bytes | int]

_LOCK_MS = 5000
_COMMANDS_A_SCRIPT = 1000


class LockLost(Exception):
    """Another client is migrating."""


class _Request(Record):
    migrator: str
    lock: int
    commands: list[list[str]]
    acquire: bool = False


class Migrator:
    """Nothing is sent twice: after an error, the migration starts again from what is stored."""

    def __init__(self, connection: Connection) -> None:
        self.settings = connection.settings
        self._connection = connection
        self._id = os.urandom(8).hex()

    def key(self, name: str) -> str:
        return self._connection.prefix + name

    async def lock(self, commands: Sequence[Command]) -> list[Any]:
        """Take the lock, and run commands."""
        return await self._send(commands, acquire=True)

    async def unlock(self, *last_commands: Command) -> None:
        await self.run([*last_commands, ("DEL", self.key("migrator"))])

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        """Run commands in one atomic step."""
        return await self._send(commands) if commands else []

    async def one(self, *command: str | bytes | int) -> Any:
        (reply,) = await self.run([command])
        return reply

    async def run_in_pages(self, commands: Sequence[Command]) -> list[Any]:
        """Run any number of commands that are each safe to repeat."""
        replies: list[Any] = []
        while len(replies) < len(commands):
            replies += await self._send(commands[len(replies) : len(replies) + _COMMANDS_A_SCRIPT])
        return replies

    async def _send(self, commands: Sequence[Command], acquire: bool = False) -> list[Any]:
        texts = [[_text(argument) for argument in command] for command in commands]
        request, connection = encode_request(_Request(self._id, _LOCK_MS, texts, acquire)), self._connection
        migrate = script("server/migrate")
        replies = await connection.once(lambda ask: evaluate(ask, connection.prefix, migrate, request))
        if replies is None:
            raise LockLost
        return list(replies)


def _text(argument: str | bytes | int) -> str:
    return argument.decode() if isinstance(argument, bytes) else str(argument)
