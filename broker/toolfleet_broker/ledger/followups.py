"""What can follow a batch or an approval, as it is stored. Format 1 stored the same JSON."""

from typing import Any

import msgspec
from msgspec import Struct, field

from toolfleet_broker.settings import DAY


class AppSettings(Struct, omit_defaults=True, frozen=True):
    """Where a user's Celery app keeps its queues and results on the fleet's Redis. Never an address."""

    broker: dict[str, Any] = {}
    """The transport options that decide the names of keys, and `db` if it is not the fleet's."""
    backend: dict[str, Any] = {}
    """The same, for results."""
    queue: str = "celery"
    routes: dict[str, str] = {}
    expires: float | None = DAY
    chord_expires: float | None = DAY


class Recipients(Struct, omit_defaults=True, frozen=True):
    """Where else a task's result goes, if its sender's result backend was not found on the fleet's Redis."""

    backends: list[dict[str, Any]] = []
    """Those of imported apps, each like `AppSettings.backend`."""
    guesses: list[dict[str, Any]] = []
    """Backends that may be another app's, so they get a notice in place of the result."""
    by_reply: bool = False
    """As a message to the task's `reply_to`, in case the backend is `rpc://`."""
    app_names: list[str] = []
    """Through the backends of these imported apps. The first also carries on the task's canvas."""


class _Followup(Struct, tag_field="kind", omit_defaults=True):
    pass


class Then(_Followup, tag="then"):
    """A signature, in kombu's JSON, for an app whose broker is the fleet's Redis."""

    signature: str
    app: AppSettings = field(default_factory=AppSettings, name="home")


class ThenElsewhere(_Followup, tag="then_elsewhere"):
    """A signature for an app on another broker. Workers import that app, and find it by its name."""

    signature: str
    app_name: str


class TaskAnswer(_Followup, tag="task"):
    """Completes the Celery task that brought the batch."""

    request: str
    """A `TaskRequest` as JSON."""
    app: AppSettings = field(default_factory=AppSettings, name="home")
    single: bool = False
    """Whether the task's value is its one result, rather than a list."""
    failure: str | None = None
    """Why the task was refused. Its batch is then empty."""
    others: Recipients = field(default_factory=Recipients)


class TaskRequest(Struct, frozen=True):
    """What Celery's message said of the task's place in a canvas. The names are Celery's."""

    id: str
    group: str | None = None
    group_index: int | None = None
    root_id: str | None = None
    parent_id: str | None = None
    reply_to: str | None = None
    ignore_result: bool | None = None
    chord: dict[str, Any] | None = None
    chain: list[dict[str, Any]] | None = None
    callbacks: list[dict[str, Any]] | None = None
    errbacks: list[dict[str, Any]] | None = None

    @property
    def chord_group(self) -> str | None:
        """Its group, if that is a chord's header."""
        return self.group if self.chord else None


class Webhook(_Followup, tag="webhook"):
    """Posts the batch's results or, with `approval`, that approval."""

    url: str
    approval: str | None = None
    reminder: bool = False
    """A reminder's follow-up has the id APPROVAL-TIME, with the time in ms."""


Followup = Then | ThenElsewhere | TaskAnswer | Webhook

read_followup = msgspec.json.Decoder(Followup).decode


def is_resumed(followup_id: str) -> bool:
    """Whether it is a chord's closer that runs again, only to be counted. See scripts/lib/chords.lua."""
    return "-resumed" in followup_id
