"""The worker's Celery pool: runners that claim their own calls, and the supervisor that keeps them."""

import logging
import socket
from functools import partial
from typing import Any

import msgspec
from celery import bootsteps, signals
from celery.concurrency.base import BasePool
from celery.events.dispatcher import EventDispatcher
from celery.exceptions import ImproperlyConfigured, WorkerShutdown

from toolfleet_broker.settings import Settings
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.execution import django
from toolfleet_registry.execution.log_records import mark_records
from toolfleet_worker.celery.internals import share_current_app
from toolfleet_worker.runner.main import run_in_process, run_separately
from toolfleet_worker.runner.reloading import can_reload, fork_hazard, reload_as_runner, take_handover
from toolfleet_worker.runner.worker import Worker
from toolfleet_worker.supervisor.fork_server import ForkServer, exit_after
from toolfleet_worker.supervisor.runner_handle import Launcher
from toolfleet_worker.supervisor.runner_threads import RunnerThreads
from toolfleet_worker.supervisor.supervisor import Supervisor

log = logging.getLogger("toolfleet.worker")


class Pool(BasePool):  # type: ignore[misc]
    """Celery's consumer hands it nothing: a hop through the main process would cost more than a call."""

    signal_safe = False
    task_join_will_block = False  # A tool may wait for a task of the user's own app.

    def __init__(self, limit: int, **options: Any) -> None:
        super().__init__(limit, **options)
        app, hostname = options["initargs"]
        settings: Settings = app.conf.toolfleet_settings()
        # Celery's -Q and -c mean what `toolfleet worker` means by --queue and --concurrency.
        queues = app.amqp.queues
        chosen = tuple(name for name in queues.consume_from if name != app.conf.task_default_queue)
        queues.deselect(list(queues))
        settings = msgspec.structs.replace(settings, queue=chosen or settings.queue, concurrency=limit)
        share_current_app()
        in_process, handover = app.conf.toolfleet_in_process, take_handover()
        self._reloads = not (in_process or handover) and _must_reload()
        self._worker = Worker.of(
            app,
            handover.worker_name if handover else hostname,
            app.conf.toolfleet_registry(),
            settings,
            in_process=in_process,
            most_calls=options["maxtasksperchild"],
            most_kilobytes=options["max_memory_per_child"],
            memory_descriptor=handover.memory if handover else None,
        )
        mark_records()
        if handover:
            sockets = [socket.socket(fileno=descriptor) for descriptor in handover.sockets]
            exit_after(partial(run_separately, self._worker, handover.row, sockets))
        self.supervisor = app.toolfleet_supervisor = Supervisor(self._worker)

    def on_start(self) -> None:
        self.supervisor.start(self._launcher())
        if self.supervisor.error:
            raise WorkerShutdown(1)

    def _launcher(self) -> Launcher:
        worker = self._worker
        if worker.in_process:
            return RunnerThreads(partial(run_in_process, worker))
        signals.worker_shutting_down.connect(self._on_signal)
        if self._reloads:
            return ForkServer(partial(reload_as_runner, worker.name, worker.memory.descriptor))
        return ForkServer(partial(run_separately, worker))

    def register_with_event_loop(self, hub: Any) -> None:
        hub.call_repeatedly(0.1 if self._worker.in_process else 1, self._follow_supervisor)

    def _follow_supervisor(self) -> None:
        if self.supervisor.has_stopped:
            raise WorkerShutdown(int(self.supervisor.error is not None))

    def _on_signal(self, how: str = "Warm", **_: Any) -> None:
        # Celery takes up to a second to stop its consumer, and intake must stop at once.
        self.supervisor.shut_down(warm=how == "Warm")

    def on_close(self) -> None:
        self.supervisor.shut_down(warm=True)

    def on_terminate(self) -> None:
        self.supervisor.shut_down(warm=False)

    def on_apply(self, *_: Any, **__: Any) -> None:
        raise ToolfleetError(
            "a toolfleet worker runs only tools. Run other tasks on a worker of your own app"
        )

    def restart(self) -> None:
        self.supervisor.replace_runners()

    def _get_info(self) -> dict[str, Any]:
        info: dict[str, Any] = super()._get_info()
        runners = self.supervisor.runner_pids()
        return info | {
            "processes": list(runners),
            "runners": {str(pid): role for pid, role in runners.items()},
            "max-tasks-per-child": self.options["maxtasksperchild"] or "N/A",
        }


def _must_reload() -> bool:
    django.close_before_fork()
    if (hazard := fork_hazard()) is None:
        return False
    if not can_reload():
        advice = (
            "If a tool uses it, open it in the lifespan, or start with `toolfleet worker` or `celery worker`"
        )
        log.warning("this program has %s, which the runners that it forks can't share. %s", hazard, advice)
        return False
    log.info("loading the tools left %s, so each runner loads them for itself", hazard)
    return True


class CheckOptions(bootsteps.Step):  # type: ignore[misc]
    """Refuses the options of `celery worker` that this pool would otherwise ignore."""

    requires = ("celery.worker.components:Pool",)

    def create(self, worker: Any) -> None:
        if not isinstance(worker.pool, Pool):
            raise ImproperlyConfigured("toolfleet brings its own pool, so leave out --pool")
        if worker.autoscale:
            raise ImproperlyConfigured("toolfleet has no --autoscale. Set TOOLFLEET_RUNNERS, or add workers")
        if worker.time_limit or worker.soft_time_limit:
            raise ImproperlyConfigured(
                "in place of a time limit, set TOOLFLEET_CALL_TIMEOUT or a tool's timeout"
            )
        worker.pool.supervisor.events.switch.value = bool(worker.task_events)


class Drain(bootsteps.StartStopStep):  # type: ignore[misc]
    """Waits for the runners. The pool can't: Celery stops it in the handler of a cold shutdown's signal."""

    requires = ("celery.worker.components:Pool",)

    def stop(self, worker: Any) -> None:
        worker.pool.supervisor.wait()

    def terminate(self, worker: Any) -> None:
        worker.pool.terminate()
        self.stop(worker)


class Heartbeats(EventDispatcher):  # type: ignore[misc]
    """Celery counts only the tasks that its consumer received, so its heartbeats get the runners' counts."""

    def send(self, type: str, **fields: Any) -> Any:
        if "active" in fields:
            supervisor: Supervisor = self.app.toolfleet_supervisor
            fields |= {"active": supervisor.calls_active(), "processed": sum(supervisor.started.values())}
        return super().send(type, **fields)
