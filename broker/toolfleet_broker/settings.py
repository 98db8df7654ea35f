"""Settings, from keyword arguments and `TOOLFLEET_*` variables."""

import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

import msgspec

from toolfleet_registry import limits
from toolfleet_registry.context import environment

DAY = 86400.0

_Seconds = Annotated[float, msgspec.Meta(ge=0.001, le=limits.MAX_SECONDS)]
_Count = Annotated[int, msgspec.Meta(gt=0)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, cache_hash=True):
    """Each field is described in docs/settings.md."""

    url: str = "redis://localhost:6379/0"
    namespace: str = "toolfleet"
    connect_timeout: _Seconds = 3.0
    credential_provider: str | None = None
    replica_wait: Annotated[float, msgspec.Meta(ge=0, le=limits.MAX_SECONDS)] = 30.0

    max_calls: _Count = 10_000
    max_batch_bytes: _Count = 32 * limits.MIB
    max_argument_bytes: _Count = limits.MAX_ARGUMENT_BYTES
    max_argument_depth: Annotated[int, msgspec.Meta(gt=0, le=128)] = limits.MAX_ARGUMENT_DEPTH
    max_result_bytes: Annotated[int, msgspec.Meta(ge=256)] = limits.MAX_RESULT_BYTES
    max_waiting_calls: _Count = 1_000_000
    max_waiting_calls_per_owner: _Count = 250_000
    max_failures: _Count = 100_000
    max_failure_bytes: _Count = 128 * limits.MIB
    max_events: _Count = 100_000

    call_timeout: _Seconds = 300.0
    batch_retention: _Seconds = DAY
    key_retention: _Seconds = 30 * DAY
    failure_retention: _Seconds = 30 * DAY
    approval_ttl: _Seconds = 7 * DAY
    decision_retention: _Seconds = 90 * DAY

    runners: _Count | None = None
    concurrency: _Count = 10_000
    threads: _Count = 64
    processes: _Count = max(4, os.cpu_count() or 1)
    queue: tuple[str, ...] = ()
    lease: Annotated[float, msgspec.Meta(ge=0.5, le=3600)] = 10.0
    grace: Annotated[float, msgspec.Meta(ge=0, le=limits.MAX_SECONDS)] = 25.0
    log_arguments: bool = False
    celery_apps: tuple[str, ...] = ()

    webhook_allow: tuple[str, ...] = ()
    webhook_secret: str | None = None
    approval_webhook: str | None = None
    event_webhook: str | None = None
    event_webhook_types: tuple[str, ...] = ()

    max_header_bytes: _Count = 65_536
    max_unsent_bytes: _Count = 128 * limits.MIB
    client_timeout: _Seconds = 30.0
    mcp_approval_wait: _Seconds = 20.0

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,64}", self.namespace, re.ASCII) or self.namespace == "celery":
            raise ValueError("namespace must be letters, digits, '_' or '-', and not 'celery'")

    def __repr__(self) -> str:
        return f"Settings(namespace={self.namespace!r}, ...)"  # The URL and the secret stay out of logs.

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        """What is given and not None, else the environment's value, else the default."""
        values: dict[str, Any] = {}
        variables = environment()
        for name in cls.__struct_fields__:
            if text := variables.get(f"TOOLFLEET_{name.upper()}", "").strip():
                values[name] = text
        values.update((name, value) for name, value in given.items() if value is not None)
        for name, default in zip(cls.__struct_fields__, cls.__struct_defaults__, strict=True):
            if isinstance(default, tuple) and isinstance(values.get(name), str):
                values[name] = values[name].replace(",", " ").split()
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"bad setting (or TOOLFLEET_* variable): {error}") from None


class SettingsOptions(TypedDict, total=False):
    """The settings but `url`, as keywords that a type checker knows. None stands for one not given."""

    namespace: str | None
    connect_timeout: float | None
    credential_provider: str | None
    replica_wait: float | None

    max_calls: int | None
    max_batch_bytes: int | None
    max_argument_bytes: int | None
    max_argument_depth: int | None
    max_result_bytes: int | None
    max_waiting_calls: int | None
    max_waiting_calls_per_owner: int | None
    max_failures: int | None
    max_failure_bytes: int | None
    max_events: int | None

    call_timeout: float | None
    batch_retention: float | None
    key_retention: float | None
    failure_retention: float | None
    approval_ttl: float | None
    decision_retention: float | None

    runners: int | None
    concurrency: int | None
    threads: int | None
    processes: int | None
    queue: str | Sequence[str] | None
    lease: float | None
    grace: float | None
    log_arguments: bool | None
    celery_apps: str | Sequence[str] | None

    webhook_allow: str | Sequence[str] | None
    webhook_secret: str | None
    approval_webhook: str | None
    event_webhook: str | None
    event_webhook_types: str | Sequence[str] | None

    max_header_bytes: int | None
    max_unsent_bytes: int | None
    client_timeout: float | None
    mcp_approval_wait: float | None


def ms(seconds: float) -> int:
    """Seconds as the whole milliseconds that the scripts count in."""
    return round(seconds * 1000)
