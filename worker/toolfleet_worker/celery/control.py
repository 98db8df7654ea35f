"""Celery's remote commands, answered from what the runners do."""

from collections.abc import Callable
from typing import Any

from celery import bootsteps
from celery.worker.control import nok, ok
from kombu import Exchange, Queue
from kombu.utils.functional import maybe_list

from toolfleet_registry.errors import ToolfleetError
from toolfleet_worker.celery.internals import CONTROL_STEP, take_over_commands
from toolfleet_worker.celery.tasks import HIDDEN, PREFIX
from toolfleet_worker.supervisor.supervisor import RunningCall, Supervisor

_ANSWERED = (
    *(
        "active",
        "query_task",
        "registered",
        "stats",
        "revoke",
        "terminate",
        "enable_events",
        "disable_events",
    ),
    *("active_queues", "add_consumer", "cancel_consumer"),
)
_REFUSED = {
    "rate_limit": "set `rate_limit` on the tool, where it holds for the whole fleet",
    "time_limit": "set `timeout` on the tool",
    "pool_grow": "restart the worker with another --runners or --concurrency",
    "pool_shrink": "restart the worker with another --runners or --concurrency",
}


class RemoteControl(bootsteps.Step):  # type: ignore[misc]
    requires = (CONTROL_STEP,)

    def create(self, consumer: Any) -> None:
        commands = _Commands(consumer.pool.supervisor, consumer.hostname)
        take_over_commands(consumer, commands.handlers(), commands.answers)


class _Commands:
    """Each gets Celery's `state` first. They run in Celery's thread."""

    def __init__(self, supervisor: Supervisor, hostname: str) -> None:
        self._supervisor, self._hostname = supervisor, hostname

    def handlers(self) -> dict[str, Callable[..., Any]]:
        refusals = {name: lambda *_, why=why, **__: nok(why) for name, why in _REFUSED.items()}
        return {name: getattr(self, name) for name in _ANSWERED} | refusals | {"dump_active": self.active}

    def answers(self, command: str) -> bool:
        """`celery inspect ping` fails only when there is no reply at all."""
        return command != "ping" or not self._supervisor.trouble

    def active(self, state: Any, **_: Any) -> list[dict[str, Any]]:
        return [self._describe(call) for call in self._supervisor.running_calls()]

    def query_task(self, state: Any, ids: Any, **_: Any) -> dict[str, Any]:
        wanted = set(maybe_list(ids))
        return {each["id"]: ("active", each) for each in self.active(state) if each["id"] in wanted}

    def registered(self, state: Any, **_: Any) -> list[str]:
        """Not the project's shared tasks, which Celery adds to every app."""
        return sorted(PREFIX + tool for tool in self._supervisor.served_tools())

    def _describe(self, call: RunningCall) -> dict[str, Any]:
        return {
            "id": call.task_id,
            "name": PREFIX + call.tool,
            "type": PREFIX + call.tool,
            "args": [],
            "kwargs": HIDDEN,
            "hostname": self._hostname,
            "time_start": call.started_at,
            "acknowledged": False,
            "delivery_info": {"exchange": "", "routing_key": call.queue},
            "worker_pid": call.pid,
        }

    def stats(self, state: Any, **_: Any) -> dict[str, Any]:
        stats: dict[str, Any] = state.consumer.controller.stats()
        stats["total"] = {PREFIX + tool: count for tool, count in self._supervisor.started.items()}
        stats["broker"] = {
            "transport": "redis",
            "hostname": self._supervisor.address,
            "transport_options": {},
        }
        return stats

    def revoke(self, state: Any, task_id: Any, terminate: bool = False, **_: Any) -> Any:
        task_ids = [str(each) for each in maybe_list(task_id) or ()]
        self._supervisor.revoke(task_ids, bool(terminate))
        return ok(
            f"terminate: {', '.join(task_ids)}" if terminate else f"tasks {task_ids} flagged as revoked"
        )

    def terminate(self, state: Any, task_id: Any, **_: Any) -> Any:
        return self.revoke(state, task_id, terminate=True)

    def active_queues(self, state: Any, **_: Any) -> list[dict[str, Any]]:
        queues = (Queue(name, Exchange(name), name) for name in self._supervisor.queues)
        return [dict(queue.as_dict(recurse=True)) for queue in queues]

    def add_consumer(self, state: Any, queue: str, **_: Any) -> Any:
        try:
            self._supervisor.serve_queues({*self._supervisor.queues, queue})
        except ToolfleetError as error:
            return nok(str(error))
        return ok(f"add consumer {queue}")

    def cancel_consumer(self, state: Any, queue: str, **_: Any) -> Any:
        if queue not in self._supervisor.queues:
            return nok(f"this worker takes nothing from {queue!r}")
        self._supervisor.serve_queues(set(self._supervisor.queues) - {queue})
        return ok(f"no longer consuming from {queue}")

    def enable_events(self, state: Any, **_: Any) -> Any:
        return self._switch_events(True)

    def disable_events(self, state: Any, **_: Any) -> Any:
        return self._switch_events(False)

    def _switch_events(self, on: bool) -> Any:
        self._supervisor.events.switch.value = on
        return ok(f"task events {'enabled' if on else 'disabled'}")
