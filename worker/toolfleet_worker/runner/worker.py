"""What a worker's supervisor and all its runners know from the start."""

from dataclasses import dataclass

from celery import Celery

from toolfleet_broker.settings import Settings
from toolfleet_registry.tools.registry import Registry
from toolfleet_worker.runner.plan import Plan
from toolfleet_worker.runner.shared_memory import SharedMemory

MOST_SUSPECT_RUNNERS = 16
_GENERATIONS = 4
"""A runner may have predecessors that still drain. Past this many on average, it waits for one to exit."""
_FEWEST_MARKS, _MOST_MARKS = 50_000, 1_000_000


@dataclass(frozen=True)
class Worker:
    app: Celery
    name: str
    registry: Registry
    settings: Settings
    plan: Plan
    memory: SharedMemory
    in_process: bool
    """Whether its one runner is a thread of the caller's process, as for `Fleet.local`."""
    most_calls: int | None
    most_kilobytes: int | None
    """Past either of these a runner is replaced."""

    @classmethod
    def of(
        cls,
        app: Celery,
        name: str,
        registry: Registry,
        settings: Settings,
        *,
        in_process: bool,
        most_calls: int | None,
        most_kilobytes: int | None,
        memory_descriptor: int | None,
    ) -> "Worker":
        plan = Plan(registry, settings, in_process)
        rows = _GENERATIONS if in_process else _GENERATIONS * plan.most_runners + MOST_SUSPECT_RUNNERS
        # Calls that wait for a child batch, and results that wait for Redis, have a mark but no slot.
        marks = min(max(_FEWEST_MARKS, 4 * settings.concurrency), _MOST_MARKS)
        memory = SharedMemory(rows, marks, memory_descriptor)
        return cls(app, name, registry, settings, plan, memory, in_process, most_calls, most_kilobytes)
