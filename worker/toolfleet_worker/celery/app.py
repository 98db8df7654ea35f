"""The Celery app. Celery takes the messages and answers remote control; a bootstep runs the engine."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import msgspec
import uvloop
from celery import Celery, bootsteps, signals
from celery.concurrency import solo
from celery.exceptions import WorkerShutdown
from kombu import Queue

from toolfleet_broker.celery.transport import connected_app
from toolfleet_broker.settings import Settings
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.tools.registry import Registry
from toolfleet_worker.runner.engine import Engine
from toolfleet_worker.runner.offer import Offer
from toolfleet_worker.telemetry.logs import mark_records

SLICE_TASK = "toolfleet.slice"
_BUSY_SECONDS = 0.05
"""The longest that Celery's thread, which also answers remote control, waits for a busy engine."""
_UNACKED = ("unacked_key", "unacked_index_key", "unacked_mutex_key")

log = logging.getLogger("toolfleet.worker")


def celery_app(tools: Any, url: str | None = None, **settings: Any) -> Celery:
    """A Celery app that serves `tools`, for `celery -A module worker`."""
    loaded = Settings.load(url=url, **settings)
    name = loaded.namespace
    app = connected_app(
        loaded,
        # No message is ever unacknowledged here, so the keys of another app's must be left alone.
        {key: f"{name}:{key}" for key in _UNACKED} | {"health_check_interval": 5},
        task_default_queue=name,
        task_queues=[Queue(name, no_declare=True)],
        control_exchange="celery" if name == "toolfleet" else name,
        worker_pool=Pool,
        worker_concurrency=loaded.concurrency,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        toolfleet_registry=lambda: tools if isinstance(tools, Registry) else Registry(tools),
        toolfleet_settings=lambda: loaded,
    )
    app.task(name=SLICE_TASK, shared=False, lazy=False, Strategy=f"{__name__}:take_slices")(_never_run)
    app.steps["worker"].add(EngineStep)
    return app


class Pool(solo.TaskPool):  # type: ignore[misc]
    """Stands in for Celery's pool. Tools run on the engine's loop, and may wait for Celery results."""

    task_join_will_block = False


def _never_run() -> None:
    """`take_slices` handles this task's messages."""


def take_slices(task: Any, app: Celery, consumer: Any, **_: Any) -> Callable[..., None]:
    """A slice's message says only that work is there, so it needs no request, trace or acknowledgement."""
    step: EngineStep = consumer.controller.toolfleet

    def take(*_: Any) -> None:
        # A busy engine claims by itself, so Celery asks for the next message once it is idle. Until then
        # messages go to idler workers, and this thread leaves the GIL alone.
        idle = threading.Lock()
        idle.acquire()
        step.tell(step.engine.hear_message, idle.release)
        idle.acquire(timeout=_BUSY_SECONDS)

    return take


class EngineStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Runs the engine on a thread of its own, from before the first message until the last call ends."""

    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        queues, registry = worker.app.amqp.queues, worker.app.conf.toolfleet_registry()
        settings: Settings = worker.app.conf.toolfleet_settings()
        # Celery's -Q and -c mean what `toolfleet worker` means by --queue and --concurrency.
        chosen = tuple(name for name in queues.consume_from if name != settings.namespace)
        settings = msgspec.structs.replace(
            settings, queue=chosen or settings.queue, concurrency=worker.concurrency
        )
        self.engine = Engine(registry, settings, Offer(registry, settings, worker.hostname))
        queues.add(Queue(self.engine.offer.group, no_ack=True, no_declare=True))
        queues.select([self.engine.offer.group])
        self.error: BaseException | None = None
        self._worker, worker.toolfleet = worker, self
        self._loop = uvloop.new_event_loop()
        self._joined: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="toolfleet-engine", daemon=True)

    def tell(self, method: Callable[..., None], *args: Any) -> None:
        """Call one of the engine's methods from another thread."""
        with suppress(RuntimeError):  # It has stopped already.
            self._loop.call_soon_threadsafe(method, *args)

    def start(self, worker: Any) -> None:
        mark_records()
        signals.worker_shutting_down.connect(self._on_signal)
        self._thread.start()
        self._joined.result()
        if self.error:
            raise WorkerShutdown(1)
        offer, address = self.engine.offer, self.engine.ledger.address
        log.info(
            "%s is ready: %d tools on %s, at %s",
            worker.hostname,
            len(offer.served),
            ", ".join(offer.queues),
            address,
        )

    def stop(self, worker: Any, grace: float | None = None) -> None:
        self.tell(self.engine.quiet, self.engine.settings.grace if grace is None else grace)
        if self._thread.is_alive():
            self._thread.join(self.engine.settings.grace + 4)  # A tool may be blocking the loop.

    def terminate(self, worker: Any) -> None:
        self.stop(worker, grace=0)

    def _on_signal(self, how: str = "Warm", **_: Any) -> None:
        # Celery takes up to a second to stop its consumer, and intake must stop at once.
        self.tell(self.engine.quiet, self.engine.settings.grace if how == "Warm" else 0)

    def _run(self) -> None:
        loop = self._loop
        asyncio.set_event_loop(loop)
        serving = loop.create_task(self.engine.serve(lambda: self._joined.set_result(None)))
        while not serving.done():
            # sys.exit() in a task that a tool spawned unwinds the loop, but must not end the worker.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_until_complete(asyncio.wait([serving]))
        self.error = asyncio.CancelledError() if serving.cancelled() else serving.exception()
        if self.error:
            log.critical(
                "%s", self.error, exc_info=None if isinstance(self.error, ToolfleetError) else self.error
            )
        for task in asyncio.all_tasks(loop):
            task.cancel()
        loop.run_until_complete(asyncio.sleep(0))
        loop.close()
        if not self._joined.done():
            self._joined.set_result(None)
        elif self._worker.hub:
            self._worker.hub.call_soon(_shut_down, int(self.error is not None))


def _shut_down(code: int) -> None:
    raise WorkerShutdown(code)
