"""Asks an approver about one call."""

import logging
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json

from toolfleet_registry.execution.threads import call_either, run_in_thread
from toolfleet_registry.terminal import printable

Verdict = Literal["approve", "deny", "pause"]
Approver = str | Callable[[str, dict[str, Any]], Any] | None

_WORDS = ("auto", "deny", "pause", "interactive")
_ANSWERS: dict[str, Verdict] = {"approve": "approve", "deny": "deny", "pause": "pause"}
_prompt = threading.Lock()
log = logging.getLogger("toolfleet.approval")


def check_approver(approver: object) -> None:
    """Refuse what is not an approver, so that a typo never approves."""
    if not (approver is None or (isinstance(approver, str) and approver in _WORDS) or callable(approver)):
        raise ValueError(
            "approver must be None, 'auto', 'deny', 'pause', 'interactive' or a function of (name, args), "
            f"not {approver!r}"
        )


def is_gate(approver: Approver) -> bool:
    """Whether the approver can answer anything but approve."""
    return approver is not None and approver != "auto"


async def resolve_approval(approver: Approver, name: str, args: Mapping[str, Any]) -> Verdict:
    """Return the approver's verdict. An exception or an unknown answer denies."""
    check_approver(approver)
    if not is_gate(approver):
        return "approve"
    if approver == "interactive":
        return "approve" if await run_in_thread(ask_on_terminal, name, args) else "deny"
    if not callable(approver):
        return _ANSWERS[str(approver)]
    try:
        answer = await call_either(approver, name, dict(args))
    except (Exception, SystemExit):
        log.exception("the approver of %r failed, so the call is denied", name)
        return "deny"
    if isinstance(answer, bool):
        return "approve" if answer else "deny"
    if isinstance(answer, str) and answer.lower() in _ANSWERS:
        return _ANSWERS[answer.lower()]
    log.warning("the approver of %r gave an unknown %s, so the call is denied", name, type(answer).__name__)
    return "deny"


@dataclass(frozen=True)
class AllOf:
    """An approver that gives the strictest verdict of several."""

    gates: tuple[Approver, ...]
    tool_name: str | None = None
    """The name to tell them, where they know the tool by another than it is served under."""

    async def __call__(self, name: str, args: dict[str, Any]) -> Verdict:
        verdict: Verdict = "approve"
        for gate in self.gates:
            answer = await resolve_approval(gate, self.tool_name or name, args)
            if answer == "deny":
                return answer
            verdict = "pause" if answer == "pause" else verdict
        return verdict

    def __repr__(self) -> str:
        return " and ".join(getattr(gate, "__name__", None) or str(gate) for gate in self.gates)


def ask_on_terminal(name: str, args: Mapping[str, Any]) -> bool:
    """Ask on standard error, one prompt at a time. Anything but yes is no."""
    question = printable(f"Run {name} with {to_json(args, fallback=str).decode()}?")
    with _prompt:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        try:
            return input().strip().lower() in ("y", "yes")
        except (EOFError, OSError):
            return False
