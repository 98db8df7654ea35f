"""What a worker offers the fleet: its tools, their limits, and the Celery queue that reaches it."""

import hashlib
import os
from itertools import chain

from toolfleet_broker.ledger.records import CatalogEntry, WorkerInfo, encode
from toolfleet_broker.redis.connection import Argument, Link
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.execution.attempt import prepares
from toolfleet_registry.execution.rendering import to_wire
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.registry import Registry
from toolfleet_worker.runner.slots import slot_for

_PAGE = 100


class Offer:
    """Workers that serve the same tools under the same rules form a group, with one Celery queue."""

    def __init__(self, registry: Registry, settings: Settings, name: str) -> None:
        self._settings, self._tools = settings, registry.runnable
        named = {tool.policy.queue for tool in self._tools.values()}
        # Tools that name no queue take the one that the worker was given and no tool names.
        unnamed = [queue for queue in settings.queue if queue not in named]
        if len(unnamed) > (None in named):
            raise ToolfleetError(f"no tool here is on the queue {unnamed[-1]!r}")
        self._default = unnamed[0] if unnamed else "default"
        self.served = {
            name: tool
            for name, tool in self._tools.items()
            if self._queue(tool) in (settings.queue or [self._queue(tool)])
        }
        if not self.served:
            raise ToolfleetError("this worker has no tools to serve")
        self.queues = sorted({self._queue(tool) for tool in self.served.values()})
        self._rules = {name: _rule(tool) for name, tool in sorted(self.served.items())}
        digest = hashlib.sha256(repr(self._rules).encode()).hexdigest()[:10]
        self.group = f"{settings.namespace}.slices.{digest}"
        self._info = WorkerInfo(
            name, os.getpid(), settings.concurrency, self.queues, list(settings.webhook_allow)
        )

    def _queue(self, tool: BaseTool) -> str:
        return tool.policy.queue or self._default

    async def join(self, link: Link, token: str) -> None:
        """Advertise the tools and take a lease."""
        schemas: list[tuple[Argument, Argument]] = [
            (name, to_wire(tool.schema())) for name, tool in self._tools.items()
        ]
        for start in range(0, len(schemas), _PAGE):
            await link.run("advertise", *chain.from_iterable(schemas[start : start + _PAGE]))
        tools: list[Argument] = []
        for name, tool in self._tools.items():
            entry = CatalogEntry(
                self._queue(tool), tool.policy.retries, tool.policy.idempotent, bool(tool.conditions)
            )
            tools += (name, encode(entry), self._rules.get(name, b""))
        await link.run("join", token, self.group, ms(self._settings.lease), encode(self._info), *tools)


def _rule(tool: BaseTool) -> bytes:
    """How claim.lua treats the tool's calls."""
    policy = tool.policy
    calls, seconds = policy.rate() or (0, 0)
    limits = f"{policy.concurrency or 0} {calls} {ms(seconds)}" if policy.concurrency or calls else ""
    return encode([slot_for(tool), "claimed" if prepares(tool) else "running", limits, policy.per_identity])
