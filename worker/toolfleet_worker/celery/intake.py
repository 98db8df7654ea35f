"""The Celery tasks `toolfleet.submit` and `toolfleet.call`: each stores a batch, whose end completes it."""

import base64
import hashlib
from datetime import datetime
from typing import Any

import msgspec
from celery.worker.state import revoked
from kombu.compression import decompress
from msgspec.structs import replace

from toolfleet_broker.celery.app_settings import Home, app_at
from toolfleet_broker.celery.signatures import CALL_TASK, SUBMIT_TASK, SentCall
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.client.submission import Submission
from toolfleet_broker.errors import BatchNotFound
from toolfleet_broker.ledger.new_batch import KeepAlive
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.threads import run_in_thread
from toolfleet_registry.providers.calls import ToolCall

_HEADERS = ("id", "group", "group_index", "root_id", "parent_id", "ignore_result")
_CANVAS = ("chord", "chain", "callbacks")
_CHORD_KEYS = ("", ".j", ".t", ".s", ".d")
_WITHDRAWN = Outcome("cancelled", "Error: its Celery task was revoked or expired. The tool did not run.")


class Message(msgspec.Struct):
    """A task in Celery's message protocol 2, as kombu keeps it in Redis."""

    body: str
    headers: dict[str, Any]
    properties: dict[str, Any]

    def read(self) -> tuple[list[Any], dict[str, Any], dict[str, Any] | None]:
        body = base64.b64decode(self.body) if self.properties.get("body_encoding") else self.body.encode()
        if method := self.headers.get("compression"):
            body = decompress(body, method)
        return msgspec.json.decode(body, type=tuple[list[Any], dict[str, Any], dict[str, Any] | None])

    def time(self, header: str) -> int:
        text = self.headers.get(header)
        return ms(datetime.fromisoformat(text).timestamp()) if text else 0


class Intake:
    def __init__(self, settings: Settings) -> None:
        self._fleet = AsyncFleet(**msgspec.structs.asdict(settings))
        self._revoked: set[str] = set()

    async def accept(self, message: Message, now: int) -> int | None:
        """Store the message's batch, or return the time that its countdown ends. A repeat is harmless."""
        if (eta := message.time("eta")) > now:
            return eta
        request = {name: message.headers.get(name) for name in _HEADERS}
        withdrawn = request["id"] in revoked or 0 < message.time("expires") <= now
        try:
            args, kwargs, canvas = message.read()
            request |= {name: (canvas or {}).get(name) for name in _CANVAS}
            tasks: dict[str, Any] = {CALL_TASK: self._call, SUBMIT_TASK: self._submit}
            if (take := tasks.get(message.headers["task"])) is None:
                raise ValueError(f"toolfleet has no task {message.headers['task']!r}")
            await take(request, withdrawn, *args, **kwargs)
        except (ValueError, TypeError) as error:
            backend = app_at(self._fleet.settings, Home()).backend
            await run_in_thread(backend.mark_as_failure, request["id"], ValueError(str(error)))
        return None

    async def cancel_revoked(self) -> None:
        """Celery's `revoke` cancels the batch of a task that was given no `key`."""
        new = set(revoked.as_dict()) - self._revoked if revoked else ()
        for task_id in new:
            if batch := await self._fleet.ledger.batches.find_key(_key(task_id)):
                try:
                    await self._fleet.batch(batch).cancel()
                except BatchNotFound:
                    continue
        self._revoked = {task_id for task_id in (*self._revoked, *new) if task_id in revoked}

    async def _submit(
        self, request: Any, withdrawn: bool, /, calls: Any, options: Any = None, **named: Any
    ) -> None:
        await self._store(request, withdrawn, calls, {**(options or {}), **named}, None)

    async def _call(self, request: Any, withdrawn: bool, /, sent: str) -> None:
        call = msgspec.json.decode(sent, type=SentCall)
        read = ToolCall(call.id, call.name, call.arguments.encode(), call.problem)
        try:
            await self._store(request, withdrawn, [read], call.options, call)
        except ValueError as error:  # A failed task would cancel its chord's body, so this too is a result.
            await self._store(
                request, withdrawn, [ToolCall(call.id, call.name, problem=str(error))], {}, call
            )

    async def _store(
        self, request: Any, withdrawn: bool, calls: Any, options: Any, call: SentCall | None
    ) -> None:
        fleet, home = self._fleet, call.home if call else Home()
        if options.get("approver") == "interactive":
            raise ValueError("approver='interactive' needs a terminal; use 'pause'")
        options |= {"key": options.get("key") or _key(request["id"])}
        batch = (await fleet.prepare(calls, options, call.trace if call else None)).batch
        name = f"task-{hashlib.sha256(encode([request['id'], request['group_index']])).hexdigest()[:16]}"
        reply = {
            "kind": "task",
            "request": encode(request).decode(),
            "home": home,
            "single": call is not None,
        }
        batch = replace(
            batch,
            settled=dict.fromkeys(range(len(batch.calls)), _WITHDRAWN) if withdrawn else batch.settled,
            followups={**batch.followups, name: reply},
            reply=name,
            keepalive=_keepalive(fleet, request["group"], home)
            if request["chord"] and request["group"]
            else None,
        )
        await Submission(fleet.settings, batch).store()


def _key(task_id: str) -> str:
    return f"Celery task {task_id}"


def _keepalive(fleet: AsyncFleet, group: str, home: Home) -> KeepAlive:
    backend, db = app_at(fleet.settings, home).backend, fleet.address.db
    keys = [backend.get_key_for_group(group, suffix).decode() for suffix in _CHORD_KEYS]
    return KeepAlive(keys, ms(min((home.chord_expires or 180) / 3, 60)), home.backend.get("db", db), db)
