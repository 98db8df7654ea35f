"""Each tool as a Celery task, and each run of its body as one execution of that task."""

import logging
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from billiard.einfo import ExceptionInfo
from celery import Celery, Task, signals
from celery.app import trace
from celery.app.task import Context
from celery.backends.base import DisabledBackend
from celery.exceptions import Ignore, Retry, SoftTimeLimitExceeded, WorkerLostError
from greenlet import getcurrent, greenlet

from toolfleet_registry.context import current_call
from toolfleet_registry.errors import ToolError, ToolfleetError
from toolfleet_registry.execution.error_text import describe
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.rendering import read_rendered
from toolfleet_registry.masking import mask_text, mask_urls
from toolfleet_worker.celery.internals import keep_requests_in_context

PREFIX = "tool."
HIDDEN = "{...}"
"""Stands for arguments and results where `log_arguments` is off."""

Body = Coroutine[Any, Any, Outcome]

log = logging.getLogger("toolfleet.worker")
# The tracer would log each failure a second time, and at INFO each result.
trace.logger.addFilter(lambda _: current_call.get() is None)


class Execution:
    """One body on its way through Celery's tracer. `drive` runs a coroutine to its end."""

    __slots__ = ("arguments", "body", "drive", "is_abandoned", "outcome", "request", "secrets", "tracer")

    def __init__(
        self,
        tracer: "Tracer",
        request: dict[str, Any],
        arguments: dict[str, Any],
        body: Body,
        drive: Callable[[Body], Outcome],
        secrets: tuple[str, ...],
    ) -> None:
        self.tracer = tracer
        self.request = request
        self.arguments = arguments
        self.body = body
        self.drive = drive
        self.secrets = secrets
        self.outcome: Outcome | None = None
        self.is_abandoned = False
        """Whether the attempt ended while the body ran, and Celery was told so from outside."""

    def trace(self) -> Outcome:
        _executions[getcurrent()] = self
        try:
            self.tracer.trace(self.request["id"], (), self.arguments, self.request)
        except Exception:
            log.exception("Celery's tracer failed")
        if self.outcome is None:
            _executions.pop(getcurrent(), None)
            self.body.close()
            raise ToolfleetError("Celery's tracer failed before it ran the tool")
        return self.outcome


_executions: dict[greenlet, Execution] = {}
"""Hands an execution past the tracer to its task. Each thread has a greenlet of its own."""


class ToolTask(Task):  # type: ignore[misc]
    typing = False
    max_retries = None

    def run(self, /, **_arguments: Any) -> Any:
        execution = _executions.pop(getcurrent(), None)
        if execution is None:
            raise ToolfleetError("a tool's task runs only on a worker. Send it, or call the tool's function")
        execution.outcome = execution.drive(execution.body)
        # No local holds the outcome, since Sentry sends the variables of every frame.
        if execution.outcome.status != "ok" or execution.is_abandoned:
            raise _as_celery_sees_it(execution, execution.outcome)
        if signals.task_success.receivers or signals.task_postrun.receivers:
            return read_rendered(execution.outcome.content, execution.outcome.value)[1]
        return None  # Only those two signals would see the value.

    __call__ = run

    def retry(
        self, *_: Any, exc: BaseException | None = None, countdown: float | None = None, **__: Any
    ) -> NoReturn:
        """A retry within the tool's policy. Celery's own would send a new call, past its limits."""
        failure = ToolError(describe(exc) if exc else "the tool asked for a retry", True, countdown)
        raise failure.with_unknown_effect() from exc


def register_tool(app: Celery, name: str) -> None:
    app.register_task(type("ToolTask", (ToolTask,), {"name": PREFIX + name, "__module__": __name__})())


def _as_celery_sees_it(execution: Execution, outcome: Outcome) -> Exception:
    if execution.is_abandoned:
        return Ignore()  # type: ignore[no-any-return]
    error = error_of(outcome, execution.secrets)
    return error if outcome.retry_in is None else Retry(exc=error, when=round(outcome.retry_in, 3))


def error_of(outcome: Outcome, secrets: tuple[str, ...] = ()) -> Exception:
    """What a failed attempt raised, in a form that holds no credential."""
    error: Exception
    if outcome.error is None:
        kinds = {"timeout": SoftTimeLimitExceeded, "lost": WorkerLostError}
        error = kinds.get(outcome.status, ToolError)((outcome.content or "").removeprefix("Error: "))
    elif isinstance(outcome.error, Exception) and not secrets and not _has_secret_url(outcome.error):
        error = outcome.error
    else:
        # Its message, its causes and its frames' variables may all hold one, so only its name is kept.
        name = type(outcome.error).__name__
        message = mask_text(describe(outcome.error), secrets).removeprefix(f"{name}: ")
        error = _namesake(name, message)
    return error


def _namesake(name: str, message: str) -> Exception:
    # Celery passes on only an exception that it can pickle.
    members = {"__reduce__": lambda _: (_namesake, (name, message))}
    error: Exception = type(name, (Exception,), members)(message)
    return error


def _has_secret_url(error: Exception) -> bool:
    try:
        return mask_urls(str(error)) != str(error)
    except Exception:
        return True


class Tracer:
    """Celery's tracer for one tool, in one runner."""

    def __init__(self, app: Celery, hostname: str, tool: str, queue: str) -> None:
        self.task = task = app.tasks[PREFIX + tool]
        task.ignore_result, task.backend = True, DisabledBackend(app)  # The ledger keeps the results.
        keep_requests_in_context(task)
        # Looked up now, because Sentry replaces this function when it starts.
        self.trace = trace.build_tracer(task.name, task, app.loader, hostname, app=app)
        self._name, self._hostname = task.name, hostname
        self._delivery_info = {"exchange": "", "routing_key": queue}

    def request(self, task_id: str, retries: int, timeout: float | None) -> dict[str, Any]:
        return {
            "id": task_id,
            "root_id": task_id,
            "retries": retries,
            "soft_time_limit": timeout,
            "headers": {},
            "task": self._name,
            "hostname": self._hostname,
            "delivery_info": self._delivery_info,
            "argsrepr": "()",
            "kwargsrepr": HIDDEN,
        }

    def signal_ending(self, request: dict[str, Any], error: Exception, retry_in: float | None) -> None:
        """Send the signal for an attempt that ended outside its tracer, as Celery does for a hard limit."""
        try:
            raise error if retry_in is None else Retry(exc=error, when=round(retry_in, 3))
        except Retry as retry:
            signals.task_retry.send(self.task, request=Context(request), reason=retry, einfo=ExceptionInfo())
        except Exception:
            details = {"exception": error, "traceback": error.__traceback__, "einfo": ExceptionInfo()}
            signals.task_failure.send(self.task, task_id=request["id"], args=(), kwargs={}, **details)

    def signal_revoked(self, request: dict[str, Any], terminated: bool) -> None:
        details = {"terminated": terminated, "signum": None, "expired": False}
        signals.task_revoked.send(self.task, request=Context(request), **details)
