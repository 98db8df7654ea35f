"""A task of the user's own Celery app, as a tool."""

import asyncio
import inspect
import logging
import os
import time
from collections.abc import Callable
from datetime import date
from datetime import time as time_of_day
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Unpack
from uuid import NAMESPACE_OID, UUID, uuid4, uuid5

from celery import Celery, Task, current_task, states
from celery.backends.base import DisabledBackend
from celery.result import EagerResult
from pydantic_core import to_jsonable_python

from toolfleet_broker.celery.app_thread import AppThread
from toolfleet_broker.celery.internals import read_finished
from toolfleet_broker.coalescing import Coalescer
from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolError
from toolfleet_registry.execution.host import current_host
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.docstrings import read_docstring
from toolfleet_registry.tools.function import FunctionTool
from toolfleet_registry.tools.policy import PolicyOptions

_FIRST_POLL, _SLOWEST_POLL = 0.005, 1.0
_POLLS_A_TRIP = 1000
_CLOSE_SECONDS = 3
_KEPT_BY_KOMBU = (date, time_of_day, Decimal, UUID, bytes)

log = logging.getLogger("toolfleet.worker")


def from_celery_task(
    task: Task, name: str | None = None, description: str | None = None, **policy: Unpack[PolicyOptions]
) -> "CeleryTaskTool":
    """A tool that sends `task` through its own app, and waits for that app's workers to run it."""
    if not isinstance(task, Task):
        raise TypeError(f"from_celery_task takes a Celery task, not a {type(task).__name__}")
    return CeleryTaskTool(task, name, description, **policy)


class CeleryTaskTool(BaseTool):
    needs_repair = False
    retry_timeouts = False  # Only some of Celery's pools can stop a task that has begun.

    def __init__(
        self, task: Task, name: str | None, description: str | None, **policy: Unpack[PolicyOptions]
    ) -> None:
        if description is None:
            description = read_docstring(inspect.getdoc(task.run) or "").description
        super().__init__(task.name.rpartition(".")[2] if name is None else name, description, **policy)
        if task.ignore_result or isinstance(task.backend, DisabledBackend):
            raise ValueError(
                f"{self.name}: the task's result is not kept. Give its app a result backend, and the task "
                "ignore_result=False"
            )
        self.task = task
        self._function = FunctionTool(task.run, self.name)
        """Gives the schema and validates. It is never run."""
        self.unwritten_defaults = self._function.unwritten_defaults
        self._parameters = inspect.signature(task.run).parameters
        offered = self.parameters().get("properties", {})
        for each in self._parameters.values():
            is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if each.name not in offered and each.default is each.empty and not is_variadic:
                raise ValueError(f"{self.name}: `{each.name}` is injected into tools, and can't reach a task")

    def _check_policy(self) -> None:
        if self.policy.auth:
            raise ValueError(f"{self.name}: a Celery task takes no `auth`, which would cross its broker")
        super()._check_policy()

    def parameters(self) -> dict[str, Any]:
        return self._function.parameters()

    def validate(self, encoded: bytes) -> dict[str, Any]:
        return self._function.validate(encoded)

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        # Another tool may call this one several times, all with its own `ctx`.
        is_own_attempt = current_task and current_task.name == f"tool.{self.name}"
        run_id = host.run_id() if is_own_attempt and (host := current_host.get()) else None
        task_id = _task_id(run_id) if run_id else str(uuid4())
        client = self._client
        kwargs = _sendable(arguments)
        args = [
            kwargs.pop(name, each.default)
            for name, each in self._parameters.items()
            if each.kind is each.POSITIONAL_ONLY
        ]
        send = partial(self.task.apply_async, args, kwargs, task_id=task_id, **self._expiry())
        try:
            finished = await client.thread.send(partial(_send, send)) or await client.wait(task_id)
        except asyncio.CancelledError:
            client.thread.start(_revoke, self.task.app, task_id)
            raise
        if finished["status"] == states.REVOKED:
            raise ToolError("its Celery task was revoked", retry=False).with_unknown_effect()
        if finished["status"] == states.FAILURE:
            raise finished["result"]
        return finished["result"]

    def abandon(self, run_id: str) -> None:
        self._client.thread.start(_revoke, self.task.app, _task_id(run_id))

    @property
    def _client(self) -> "_Client":
        return _client_of(self.task.app, asyncio.get_running_loop(), os.getpid())

    def _expiry(self) -> dict[str, float]:
        """A revocation reaches only workers that are up. With this, one that starts later skips the task."""
        limits = current_task and current_task.request.timelimit  # A worker gives the attempt's timeout here.
        timeout = limits[1] if limits else self.policy.timeout
        return {"expires": timeout} if timeout and not self.task.expires else {}

    async def aclose(self) -> None:
        await self._client.thread.flush(_CLOSE_SECONDS)


class _Client:
    """What the tools of one app share: its thread, and one poll for all the tasks that are due one."""

    def __init__(self, app: Celery) -> None:
        self.thread = AppThread(app)
        self._polls: Coalescer[str, dict[str, Any] | Exception | None] = Coalescer(
            partial(self.thread.run, read_finished, app)
        )

    async def wait(self, task_id: str) -> dict[str, Any]:
        sent, warned = time.monotonic(), False
        while True:
            # A tenth of the time so far, so that the delay is never felt and a long task costs little.
            await asyncio.sleep(min(max(_FIRST_POLL, (time.monotonic() - sent) / 10), _SLOWEST_POLL))
            try:
                found = await self._polls.ask(task_id, 1 / _POLLS_A_TRIP)
            except Exception as error:
                found = error
            if isinstance(found, dict):
                return found
            if found and not warned:  # The task runs on. To fail now could have it sent again.
                log.warning("can't read the result of Celery task %s yet: %s", task_id, type(found).__name__)
                warned = True


@lru_cache(maxsize=32)
def _client_of(app: Celery, _loop: asyncio.AbstractEventLoop, _pid: int) -> _Client:
    return _Client(app)


def _task_id(run_id: str) -> str:
    """Whoever recovers a dead process's call can work it out."""
    return str(uuid5(NAMESPACE_OID, run_id))


def _send(apply_async: Callable[[], Any]) -> dict[str, Any] | None:
    """Returns how the task ended if it ran at once, as it does with `task_always_eager`."""
    sent = apply_async()
    return {"status": sent.state, "result": sent.result} if isinstance(sent, EagerResult) else None


def _revoke(app: Celery, task_id: str) -> None:
    try:
        app.control.revoke(task_id, terminate=True)
    except Exception as error:
        log.warning("could not revoke Celery task %s, which may still run: %s", task_id, type(error).__name__)


def _sendable(value: Any) -> Any:
    """Validated arguments as Celery's JSON carries them. A model becomes a dict."""
    if isinstance(value, dict):
        return {key: _sendable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_sendable(item) for item in value]
    return value if isinstance(value, _KEPT_BY_KOMBU) else to_jsonable_python(value, by_alias=True)
