"""The producer's side of Celery's canvas: a call as a signature, and a signature as a batch's body."""

from typing import Any

import celery
import msgspec
from celery.backends.base import DisabledBackend
from celery.canvas import Signature
from kombu.utils.json import dumps

from toolfleet_broker.celery.app_settings import Home, app_at, home_of
from toolfleet_broker.client.drafting import draft
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.settings import Settings

CALL_TASK = "toolfleet.call"
SUBMIT_TASK = "toolfleet.submit"


class SentCall(msgspec.Struct):
    """The one argument of `toolfleet.call`. It travels as text, which Celery need not copy or convert."""

    id: str
    name: str
    arguments: str
    problem: str | None
    options: dict[str, Any]
    home: Home
    trace: dict[str, str] | None


def call_signature(settings: Settings, call: Any, options: BatchOptions, app: Any) -> Signature:
    """A signature of `toolfleet.call` that carries the call, its options, and where its result belongs."""
    if options.get("approver") not in (None, "auto", "deny", "pause") or options.get("then") is not None:
        raise ValueError("a signature takes no `then`, and only 'auto', 'deny' or 'pause' as its approver")
    batch = draft([call], options, settings)
    if len(batch.calls) != 1:
        raise ValueError("fleet.signature takes one tool call")
    app = app or celery.current_app._get_current_object()
    home = home_of(settings, app)
    if home.problem:
        raise ValueError(home.problem)
    if not app.conf.broker_write_url or isinstance(app.backend, DisabledBackend) or _is_apart(home):
        app = app_at(settings, msgspec.structs.replace(home, broker={}), waits=True)
    (read,) = batch.calls
    sent = {**options, "identity": batch.options.identity, "state": batch.options.state}
    given = {name: value for name, value in sent.items() if value is not None}
    call = SentCall(
        read.id, read.name, read.arguments.decode(), read.problem, given, home, batch.options.trace
    )
    # Immutable, so that in a chain it ignores the result before it. The arguments stay out of Celery's logs.
    sending = {
        "queue": settings.namespace,
        "serializer": "json",
        "argsrepr": repr(read.name),
        "kwargsrepr": "{}",
    }
    return Signature(
        CALL_TASK, (msgspec.json.encode(call).decode(),), options=sending, immutable=True, app=app
    )


def _is_apart(home: Home) -> bool:
    """Whether the app's messages would miss the fleet's queue."""
    return "db" in home.broker or bool(home.broker.get("global_keyprefix"))


def describe_body(settings: Settings, then: Any) -> dict[str, Any]:
    """What a worker needs in order to send `then`."""
    if not (isinstance(then, dict) and isinstance(then.get("task"), str)):
        raise ValueError(f"then must be a Celery signature, such as task.s(), not a {type(then).__name__}")
    home = home_of(settings, then.app, then) if isinstance(then, Signature) else Home()
    try:
        signature = dumps({"args": [], "kwargs": {}, "options": {}, **then})
    except TypeError as error:
        raise ValueError(f"then's arguments must be JSON: {error}") from None
    return {"kind": "then", "signature": signature, "home": home}
