"""What a tool knows about the call it serves."""

import copy
import os
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

import msgspec

from toolfleet_registry.limits import MAX_RESULT_BYTES
from toolfleet_registry.masking import mask_text
from toolfleet_registry.tools.credentials import ToolCredential

StateChanges = tuple[dict[str, Any], list[str]]
"""The top-level keys that a call wrote, and those it removed."""

LONGEST_PROGRESS = 500


class Progress(msgspec.Struct, frozen=True):
    """How far a call has come, in its tool's words and units."""

    message: str
    done: float | None = None
    total: float | None = None


def _amount(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < 2**63:
        raise ValueError(f"{name} must be a number from 0 up, not {value!r}")
    return int(value) if isinstance(value, Integral) else float(value)


class RunContext:
    """Given to a tool parameter that is named `ctx` or annotated with this class."""

    __slots__ = (
        "_given",
        "_key_base",
        "_on_progress",
        "_state",
        "attempt",
        "batch_id",
        "call_id",
        "credential",
        "deps",
        "identity",
        "index",
        "max_result_bytes",
        "secrets",
        "session_id",
    )

    def __init__(
        self,
        identity: str | None = None,
        session_id: str | None = None,
        state: Mapping[str, Any] | None = None,
        deps: Any = None,
        batch_id: str = "",
        call_id: str = "",
        index: int = 0,
        attempt: int = 1,
        credential: ToolCredential | None = None,
        *,
        key_base: str | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> None:
        self.identity = identity
        self.session_id = session_id
        self.deps = deps
        self.batch_id = batch_id
        self.call_id = call_id
        self.index = index
        self.attempt = attempt
        self.credential = credential
        self.secrets: tuple[str, ...] = ()
        self.max_result_bytes = MAX_RESULT_BYTES
        self._key_base = key_base
        self._on_progress = on_progress
        self._given = state or {}
        self._state: dict[str, Any] | None = None

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of this call, and on no other call."""
        return f"{self.key_base}-{self.index}"

    @property
    def key_base(self) -> str:
        """The batch's id, unless the batch repeats an earlier one whose keys it must keep."""
        return self._key_base or self.batch_id

    def progress(self, message: str = "", done: float | None = None, total: float | None = None) -> None:
        """Say how far the call has come, from any thread. Only the latest report is kept."""
        if not isinstance(message, str):
            raise TypeError(f"message must be a string, not {type(message).__name__}")
        done, total = _amount("done", done), _amount("total", total)
        if self._on_progress:
            text = mask_text(message, self.secrets)[:LONGEST_PROGRESS].encode(errors="replace").decode()
            self._on_progress(Progress(text, done, total))

    @property
    def state(self) -> dict[str, Any]:
        """This attempt's own copy of the batch's state."""
        # Copied on first use, so calls that never look at a large state don't pay for it.
        if self._state is None:
            self._state = copy.deepcopy(dict(self._given))
        return self._state

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        self._state = value

    def state_changes(self) -> StateChanges | None:
        """What this attempt did to its copy of the state, if anything."""
        if self._state is None:
            return None
        given = self._given
        written = {
            key: value
            for key, value in self._state.items()
            if key not in given or type(given[key]) is not type(value) or given[key] != value
        }
        removed = [key for key in given if key not in self._state]
        return (written, removed) if written or removed else None

    def __repr__(self) -> str:
        return f"RunContext(identity={self.identity!r}, call={self.idempotency_key}, attempt={self.attempt})"


current_call: ContextVar[RunContext | None] = ContextVar("toolfleet_call", default=None)
"""The call that this task or thread serves. A batch submitted inside it becomes its child."""

_own_fleet: ContextVar[Mapping[str, str] | None] = ContextVar("toolfleet_own_fleet", default=None)


def serve_fleet(url: str, namespace: str) -> None:
    """Make a plain `Fleet()` in this task, and in the calls it starts, mean the fleet that it works for."""
    _own_fleet.set({"TOOLFLEET_URL": url, "TOOLFLEET_NAMESPACE": namespace})


def environment() -> Mapping[str, str]:
    """The process's variables, as a tool should see them."""
    return ChainMap(dict(_own_fleet.get() or ()), os.environ)


def apply_changes(state: dict[str, Any], *changes: StateChanges) -> None:
    """Merge the changes of all of a batch's calls into `state`, in call order."""
    for written, removed in changes:
        state.update(written)
        for key in removed:
            state.pop(key, None)
