"""Reads the message of a Celery task: `toolfleet.submit`, `toolfleet.call` or `tool.NAME`."""

import base64
import re
from datetime import datetime
from typing import Any

import msgspec
from kombu.compression import decompress
from kombu.utils.json import loads
from msgspec import Raw, Struct

from toolfleet_broker.celery.signatures import CALL_TASK, OPTIONS_HEADER, SUBMIT_TASK, SentCall, default_key
from toolfleet_broker.client.options import check_text
from toolfleet_broker.ledger.followups import AppSettings, TaskRequest
from toolfleet_broker.settings import ms
from toolfleet_registry.limits import MAX_ID_LENGTH
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_worker.celery.tasks import PREFIX
from toolfleet_worker.followups.bodies import FOLLOWS_HEADER

_LINEAGE = ("id", "group", "group_index", "root_id", "parent_id", "ignore_result")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CANVAS = ("chord", "chain", "callbacks", "errbacks")


class Task(Struct, frozen=True):
    """What a message asks for. Times are epoch ms, or 0."""

    request: TaskRequest
    eta: int = 0
    expires: int = 0
    calls: Any = ()
    options: dict[str, Any] = {}
    single: bool = False
    """Whether it is one call, whose result is the task's value."""
    signed: SentCall | None = None
    """For a task that `fleet.signature` made."""
    failure: str | None = None
    """Why it can't be run."""
    follows: str | None = None
    """The batch whose `then` it is part of."""

    @property
    def app(self) -> AppSettings | None:
        return self.signed.app if self.signed else None


class _Envelope(Struct):
    """As kombu keeps a message in Redis."""

    body: str
    headers: dict[str, Any]
    properties: dict[str, Any]
    content_type: str = msgspec.field(default="application/json", name="content-type")

    def read_body(self) -> bytes:
        if self.content_type != "application/json":
            raise ValueError(
                f"toolfleet takes only JSON, not {self.content_type}. Send with serializer='json'"
            )
        body = base64.b64decode(self.body) if self.properties.get("body_encoding") else self.body.encode()
        method = self.headers.get("compression")
        return decompress(body, method) if method else body


_read_envelope = msgspec.json.Decoder(_Envelope).decode
_read_body = msgspec.json.Decoder(tuple[list[Any], Raw, dict[str, Any] | None]).decode
_read_signed = msgspec.json.Decoder(SentCall).decode


def read_task(text: bytes) -> Task:
    """Raises only where there is no task id, under which a failure could be told."""
    envelope = _read_envelope(text)
    headers = envelope.headers
    if "task" not in headers:
        request = _request({"id": envelope.properties.get("correlation_id")})
        return Task(request, failure="toolfleet takes only task_protocol=2, which is Celery's default")
    lineage = {name: headers.get(name) for name in _LINEAGE}
    reply_to = envelope.properties.get("reply_to")
    # It names a key that the fleet may write to, so only Celery's own kind of name will do.
    lineage["reply_to"] = reply_to if isinstance(reply_to, str) and _UUID.fullmatch(reply_to) else None
    request = _request(lineage)
    try:
        args, kwargs, canvas = _read_body(envelope.read_body())
        request = _request(lineage | {name: (canvas or {}).get(name) for name in _CANVAS})
        follows = msgspec.convert(headers.get(FOLLOWS_HEADER), str | None)
        task = Task(request, _time(headers.get("eta")), _time(headers.get("expires")), follows=follows)
        return msgspec.structs.replace(task, **_read_work(headers, args, bytes(kwargs)))
    except Exception as error:  # Each compression has errors of its own.
        return Task(request, failure=str(error))


def _request(fields: dict[str, Any]) -> TaskRequest:
    check_text("a task's id", fields["id"], 1, MAX_ID_LENGTH - len(default_key("")))
    return msgspec.convert(fields, TaskRequest)


def _time(text: str | None) -> int:
    return ms(datetime.fromisoformat(text).timestamp()) if text else 0


def _read_work(headers: dict[str, Any], args: list[Any], kwargs: bytes) -> dict[str, Any]:
    """The fields of `Task` that say what to run."""
    name = headers["task"]
    if name == CALL_TASK:
        signed = _read_signed(*args)
        call = ToolCall(signed.id, signed.name, signed.arguments.encode(), signed.problem)
        return {"calls": [call], "options": signed.options, "single": True, "signed": signed}
    if name == SUBMIT_TASK:
        return _read_submit(*args, **msgspec.json.decode(kwargs))
    if not name.startswith(PREFIX):
        raise ValueError(f"toolfleet has no task {name!r}")
    if args:
        raise ValueError(f"{name} takes its arguments as keywords. In a chain, use an immutable signature")
    # kombu's own reading gives back the dates, decimals and UUIDs that the sender passed.
    named = {"id": headers["id"], "name": name.removeprefix(PREFIX), "arguments": loads(kwargs)}
    limits = [seconds for seconds in headers.get("timelimit") or () if seconds]
    options = {"timeout": min(limits, default=None), **(headers.get(OPTIONS_HEADER) or {})}
    return {"calls": [named], "options": options, "single": True}


def _read_submit(calls: Any, options: Any = None, **named: Any) -> dict[str, Any]:
    return {"calls": calls, "options": {**(options or {}), **named}}
