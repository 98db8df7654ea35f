"""Stores a Celery task as a batch, with the follow-up that will answer the task."""

from typing import Any

import msgspec
from msgspec.structs import replace

from toolfleet_broker.celery.signatures import default_key
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.submission import Submission
from toolfleet_broker.errors import FleetFull, FleetUnavailable
from toolfleet_broker.ledger.followups import TaskAnswer, Then
from toolfleet_broker.ledger.new_batch import Ancestor, Message, digest, key_digest
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.settings import Settings
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_worker.celery.senders import Sender
from toolfleet_worker.celery.task_messages import Task


def withdrawal(in_doubt: bool) -> Outcome:
    """For a task that is revoked or expired. `in_doubt` says that Redis has lost writes since it was sent."""
    effect = "The tool may have run." if in_doubt else "The tool did not run."
    return Outcome("cancelled", f"Error: its Celery task was revoked or expired. {effect}")


class TaskBatches:
    def __init__(self, settings: Settings) -> None:
        self._fleet = AsyncFleet(**msgspec.structs.asdict(settings))

    async def store(self, task: Task, sender: Sender, turn: int, withdrawn: Outcome | None) -> str:
        """Returns the batch's id. A repeat is harmless. With `withdrawn`, its calls end with that, unrun.

        `turn` is that of the task's message.
        """
        try:
            return await self._store(task, sender, turn, withdrawn)
        except (FleetUnavailable, FleetFull):
            raise
        except (ValueError, TypeError, ToolfleetError) as error:
            return await self._store(_refused(task, str(error)), sender, turn, withdrawn)

    async def _store(self, task: Task, sender: Sender, turn: int, withdrawn: Outcome | None) -> str:
        request, fleet = task.request, self._fleet
        if task.options.get("approver") == "interactive":
            raise ValueError("approver='interactive' needs a terminal; use 'pause'")
        options: Any = task.options | {"key": task.options.get("key") or default_key(request.id)}
        batch = (await fleet.prepare(task.calls, options, task.signed.trace if task.signed else None)).batch
        # A `then` that came in a message names no app, and so is the sender's own.
        followups = {
            name: replace(each, app=sender.app) if isinstance(each, Then) else each
            for name, each in batch.followups.items()
        }
        name = f"task-{digest([request.id, request.group_index])[:16]}"
        followups[name] = TaskAnswer(
            encode(request).decode(), sender.app, task.single, task.failure, sender.others
        )
        earlier = {each for each in (request.parent_id, request.root_id) if each and each != request.id}
        ancestors = [Ancestor(each, key_digest(default_key(each), None)) for each in earlier]
        batch = replace(
            batch,
            options=replace(batch.options, task_id=request.id) if task.single else batch.options,
            settled=dict.fromkeys(range(len(batch.calls)), withdrawn) if withdrawn else batch.settled,
            followups=followups,
            reply=name,
            message=Message(request.id, turn, ancestors, task.follows),
        )
        return (await Submission(fleet.settings, batch).store()).id


def _refused(task: Task, problem: str) -> Task:
    # A key of its own, since the problem may be that the task's key names another batch.
    options = {"key": f"Refused Celery task {digest(task.request.id)}"}
    if task.signed:  # A failed task would cancel its chord's body, so this too is a result.
        call = ToolCall(task.signed.id, task.signed.name, problem=problem)
        return replace(task, calls=[call], options=options)
    return Task(task.request, options=options, failure=problem)
