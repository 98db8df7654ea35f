"""Which runners a worker needs for the queues that it serves, and what each of them may take."""

import math
from collections.abc import Collection
from typing import Final, Literal

import msgspec

from toolfleet_broker.ledger.runners import INTERNAL, SUSPECTS
from toolfleet_broker.settings import Settings
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.execution.threads import is_async
from toolfleet_registry.limits import MIB
from toolfleet_registry.tools.approvers import AllOf
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.registry import Registry
from toolfleet_worker.runner.cores import usable_cores

# The kinds of slot, beside the ledger's own.
CALLS: Final = "calls"
THREADS: Final = "threads"
CHILDREN: Final = "children"
CALLBACKS: Final = "callbacks"
"""An async call has one while its sync approver, condition or credential provider needs a thread."""

INTERNAL_SLOTS = 128
_CHILDREN_A_RUNNER = 16
UNREPORTED_BYTES = 64 * MIB
"""Past this many bytes of results that Redis has not taken, a worker claims nothing."""

Role = Literal["async", "sync", "process", "shared", "suspect"]


class Assignment(msgspec.Struct, frozen=True):
    """One runner's part of the work."""

    role: Role
    tools: list[str]
    slots: dict[str, int]
    unreported_bytes: int


def slot_for(tool: BaseTool) -> str:
    policy = tool.policy
    if policy.process or tool.blocking:
        return CHILDREN if policy.process else THREADS
    callbacks = (policy.approver, policy.auth and policy.auth.credential_provider, *tool.conditions)
    return CALLBACKS if any(map(_needs_thread, callbacks)) else CALLS


def _needs_thread(callback: object) -> bool:
    if isinstance(callback, AllOf):
        return any(map(_needs_thread, callback.gates))
    return callable(callback) and not is_async(callback)


class Plan:
    def __init__(self, registry: Registry, settings: Settings, in_process: bool) -> None:
        self._tools, self._settings, self._in_process = registry.runnable, settings, in_process
        self._cores = usable_cores()
        named = {tool.policy.queue for tool in self._tools.values()}
        # Tools that name no queue take the one that the worker was given and no tool names.
        unnamed = [queue for queue in settings.queue if queue not in named]
        if len(unnamed) > (None in named):
            raise ToolfleetError(f"no tool here is on the queue {unnamed[-1]!r}")
        default = unnamed[0] if unnamed else "default"
        self.queue_of = {name: tool.policy.queue or default for name, tool in self._tools.items()}
        if not self.queue_of:
            raise ToolfleetError("this worker has no tools to serve")
        self.first_queues = frozenset(settings.queue or self.queue_of.values())
        self.most_runners = settings.runners or 2 * self._cores + self._count("process", 1)

    def served(self, queues: Collection[str]) -> list[str]:
        return [name for name, queue in self.queue_of.items() if queue in queues]

    def runners(self, queues: Collection[str]) -> list[Assignment]:
        tools: dict[Role, list[str]] = {}
        for name in self.served(queues):
            tools.setdefault(self._role_for(self._tools[name]), []).append(name)
        counts = {role: self._count(role, len(tools)) for role in sorted(tools)}
        total = sum(counts.values())
        return [
            each for role, count in counts.items() for each in self._share(role, tools[role], count, total)
        ]

    def _role_for(self, tool: BaseTool) -> Role:
        """Sync tools get processes of their own, so that their crashes and their GIL spare async calls."""
        if self._in_process or self._settings.runners == 1:
            return "shared"
        if tool.policy.process and not self._settings.runners:
            return "process"
        return "sync" if tool.blocking else "async"

    def _count(self, role: Role, roles: int) -> int:
        settings = self._settings
        if role == "shared":
            return 1
        if role == "process":  # Its children do the work, and together they need fewer exchanges.
            return math.ceil(settings.processes / _CHILDREN_A_RUNNER)
        if settings.runners:
            count = (settings.runners + (roles - 1 if role == "sync" else 0)) // roles
        else:
            count = self._cores
        return min(count, settings.concurrency, settings.threads if role == "sync" else count)

    def suspect(self, queues: Collection[str]) -> Assignment:
        """For a runner in which one call at a time runs alone."""
        return Assignment("suspect", self.served(queues), {CALLS: 1, SUSPECTS: 1}, MIB)

    def _share(self, role: Role, tools: list[str], count: int, total: int) -> list[Assignment]:
        settings = self._settings
        limits = {CALLS: settings.concurrency, THREADS: settings.threads, CHILDREN: settings.processes}
        limits[CALLBACKS] = settings.threads
        kinds = {CALLS, *(slot_for(self._tools[name]) for name in tools)}
        slots = {kind: math.ceil(limits[kind] / count) for kind in kinds} | {INTERNAL: INTERNAL_SLOTS}
        if self._in_process:  # It has no other process to give a suspect.
            slots[SUSPECTS] = 1
        return [Assignment(role, tools, slots, UNREPORTED_BYTES // total)] * count
