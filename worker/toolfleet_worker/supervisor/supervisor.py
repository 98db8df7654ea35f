"""The worker's main process, which runs no tool: it holds the lease, keeps the runners and recovers calls.

Its duties run on a thread with an event loop of its own. This is their face for Celery's thread.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import uvloop

from toolfleet_broker.redis.address import Address
from toolfleet_registry.errors import ToolfleetError
from toolfleet_worker.celery.internals import revoked_ids
from toolfleet_worker.followups.tool import Followups
from toolfleet_worker.runner.observer import Observer
from toolfleet_worker.runner.worker import Worker
from toolfleet_worker.supervisor.duties import Duties
from toolfleet_worker.supervisor.runner_handle import Launcher, RunnerHandle

log = logging.getLogger("toolfleet.worker")


class RunningCall(NamedTuple):
    task_id: str
    tool: str
    queue: str
    started_at: float
    pid: int


class Supervisor:
    def __init__(self, worker: Worker) -> None:
        Followups(worker.settings)  # Refuses bad webhook settings here, before every runner would.
        self._worker, self._observer = worker, Observer(worker)
        self.events = self._observer.events
        self.address = str(Address.of(worker.settings))
        self.queues = sorted({*worker.plan.first_queues, worker.settings.namespace})
        self.error: BaseException | None = None
        self._duties: Duties | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._ready, self._stopped = threading.Event(), threading.Event()

    def start(self, launcher: Launcher) -> None:
        """Returns once the first runners have joined the fleet, or `error` is set."""
        worker = self._worker
        self._loop, self._duties = uvloop.new_event_loop(), Duties(worker, launcher, self._observer)
        arguments = (self._loop, self._duties, launcher)
        threading.Thread(target=self._run, args=arguments, name="toolfleet-supervisor", daemon=True).start()
        self._ready.wait()

    def _run(self, loop: asyncio.AbstractEventLoop, duties: Duties, launcher: Launcher) -> None:
        try:
            with closing(launcher), closing(loop):
                loop.run_until_complete(duties.run(self.queues, self._announce))
        except BaseException as error:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            self.error = error
            log.critical("%s", error, exc_info=None if isinstance(error, ToolfleetError) else error)
        finally:
            self.events.close()
            self._stopped.set()
            self._ready.set()

    def _announce(self) -> None:
        worker = self._worker
        queues = sorted(worker.plan.first_queues)
        about = (len(self.served_tools()), ", ".join(queues), len(self._runners), self.address)
        log.info("%s is ready: %d tools on %s, in %d runners, at %s", worker.name, *about)
        self._ready.set()

    def _tell(self, action: Callable[[Duties], object]) -> None:
        if self._loop and self._duties:
            with suppress(RuntimeError):  # It has stopped already.
                self._loop.call_soon_threadsafe(action, self._duties)

    def shut_down(self, warm: bool) -> None:
        """Warm lets calls end, or move on after the grace. Cold ends them now."""
        self._tell(lambda duties: duties.shut_down(warm))

    def wait(self) -> None:
        if self._duties:
            self._stopped.wait()

    @property
    def has_stopped(self) -> bool:
        return self._stopped.is_set()

    def served_tools(self) -> list[str]:
        return self._worker.plan.served(self.queues)

    def serve_queues(self, queues: Collection[str]) -> None:
        worker = self._worker
        if unknown := set(queues) - {*worker.plan.queue_of.values(), worker.settings.namespace}:
            raise ToolfleetError(f"no tool here is on the queue {min(unknown)!r}")
        if sorted(queues) != self.queues:
            self.queues = sorted(queues)
            self.replace_runners()

    def replace_runners(self) -> None:
        self._tell(partial(Duties.serve, queues=self.queues))

    def revoke(self, task_ids: list[str], terminate: bool) -> None:
        revoked_ids().update(task_ids)
        self._tell(lambda duties: duties.revoke(task_ids, terminate))

    @property
    def trouble(self) -> str:
        return self._duties.runners.trouble if self._duties else ""

    @property
    def started(self) -> dict[str, int]:
        """How many bodies of each tool have begun."""
        return dict(self._duties.runners.started) if self._duties else {}

    @property
    def _runners(self) -> list[RunnerHandle]:
        return list(self._duties.runners.live) if self._duties else []

    def runner_pids(self) -> dict[int, str]:
        """With each runner's role."""
        return {runner.process.pid: runner.assignment.role for runner in self._runners}

    def calls_active(self) -> int:
        return sum(self._worker.memory.usage.calls)

    def running_calls(self) -> list[RunningCall]:
        """Read from the marks, so it includes those of a runner that is blocked."""
        tools, queue_of = list(self._worker.registry), self._worker.plan.queue_of
        to_wall_clock = time.time() - time.monotonic()
        return [
            RunningCall(
                task_id=mark.task_id.decode(errors="replace"),
                tool=tools[mark.tool],
                queue=queue_of[tools[mark.tool]],
                started_at=mark.began_at + to_wall_clock,
                pid=runner.process.pid,
            )
            for runner in self._runners
            for mark in runner.row.running()
        ]
