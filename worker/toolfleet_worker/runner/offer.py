"""What a worker offers the fleet: its tools, their limits, and the Celery queue that reaches it."""

import hashlib
import os

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.records import CatalogEntry, Limit, Rule, WorkerInfo
from toolfleet_broker.ledger.runners import KnownTool, Member
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.execution.attempt import prepares
from toolfleet_registry.execution.rendering import to_wire
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.registry import Registry
from toolfleet_worker.runner.slots import slot_for

_WAKE = (
    '{"body":"[[],{},{}]","content-type":"application/json","content-encoding":"utf-8",'
    '"headers":{"task":"toolfleet.slice","id":"slice"},"properties":{"delivery_tag":"slice",'
    '"delivery_info":{"exchange":"","routing_key":"%s"}}}'
)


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

    async def join(self, ledger: Ledger, runner: str) -> None:
        """Advertise the tools and take a lease."""
        await ledger.catalog.advertise({name: to_wire(tool.schema()) for name, tool in self._tools.items()})
        tools = [
            KnownTool(
                name,
                CatalogEntry(self._queue(tool), bool(tool.conditions), _limit(tool)),
                self._rules.get(name),
            )
            for name, tool in self._tools.items()
        ]
        lease = ms(self._settings.lease)
        await ledger.runners.join(
            Member(runner, runner, self.group, _WAKE % self.group, lease, self._info, tools)
        )


def _limit(tool: BaseTool) -> Limit | None:
    policy = tool.policy
    calls, seconds = policy.rate() or (None, None)
    if not (policy.concurrency or calls):
        return None
    return Limit(policy.concurrency, calls, seconds and ms(seconds), policy.per_identity)


def _rule(tool: BaseTool) -> Rule:
    policy = tool.policy
    return Rule(
        slot_for(tool),
        prepares(tool),
        idempotent=policy.idempotent,
        retries=policy.retries or 0,
        limit=_limit(tool),
    )
