"""A process's connections to one fleet. They are shared by every `Fleet` with the same settings."""

import asyncio
import os

from toolfleet_broker.client.listener import Listener
from toolfleet_broker.client.tool_names import ToolNames
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.settings import Settings


class Client:
    def __init__(self, settings: Settings) -> None:
        self.ledger = Ledger(settings)
        self.listener = Listener(self.ledger)
        self.tool_names = ToolNames(self.ledger)
        # asyncio.run() cancels this as it ends, which closes the connection while its loop still runs.
        self._keeper = asyncio.create_task(self._keep())

    async def _keep(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            await self.ledger.close()


_clients: dict[tuple[asyncio.AbstractEventLoop, Settings], Client] = {}
_inherited: list[Client] = []


def _after_fork() -> None:
    # Kept, not closed: closing would take the sockets out of the parent's event loop too.
    _inherited.extend(_clients.values())
    _clients.clear()


os.register_at_fork(after_in_child=_after_fork)


def client_for(settings: Settings) -> Client:
    """The running loop's client."""
    key = (asyncio.get_running_loop(), settings)
    if key not in _clients:
        for stale in [other for other in list(_clients) if other[0].is_closed()]:
            _clients.pop(stale, None)
        _clients[key] = Client(settings)
    return _clients[key]


async def close_client(settings: Settings) -> None:
    """Close the running loop's client, unless something still waits on it."""
    key = (asyncio.get_running_loop(), settings)
    if (client := _clients.get(key)) and not client.listener.waiters:
        del _clients[key]
        client._keeper.cancel()
        await client.listener.close()
        await asyncio.gather(client._keeper, return_exceptions=True)
