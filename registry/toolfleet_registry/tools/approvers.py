"""Asks an approver about one call."""

import inspect
import logging
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from toolfleet_registry.context import RunContext
from toolfleet_registry.execution.threads import call_either, run_in_thread
from toolfleet_registry.terminal import printable
from toolfleet_registry.tools.shown import show
from toolfleet_registry.tools.verdicts import Deny, Pause, Paused, Verdict

# The first two forms give a lambda's parameters their types. The last allows `ctx` as a keyword.
_Function = (
    Callable[[str, dict[str, Any]], object]
    | Callable[[str, dict[str, Any], RunContext], object]
    | Callable[..., object]
)
Approver = str | Pause | Paused | Deny | _Function | None

_WORDS = ("auto", "deny", "pause", "interactive")
_ANSWERS: dict[str, Deny | Pause] = {"deny": Deny(), "pause": Pause()}
_FAILED = Deny("the policy failed, so it could not be judged.")
_Passing = Literal["position", "keyword", None]
_passings = WeakKeyDictionary[Callable[..., Any], _Passing]()
"""Reading a signature costs more than most approvers do."""
_prompt = threading.Lock()
log = logging.getLogger("toolfleet.approval")


def check_approver(approver: object) -> None:
    """Refuse what is not an approver, so that a typo never approves."""
    if callable(approver):
        _context_passing(approver)
    elif not (
        isinstance(approver, Pause | Paused | Deny | None)
        or (isinstance(approver, str) and approver in _WORDS)
    ):
        raise ValueError(
            "approver must be None, 'auto', 'deny', 'pause', 'interactive', a Pause, a Deny "
            f"or a function of (name, args), not {approver!r}"
        )


def is_gate(approver: Approver) -> bool:
    """Whether the approver can answer anything but approve."""
    return approver is not None and approver != "auto"


def reads_arguments(approver: Approver) -> bool:
    """Whether its verdict can differ from call to call."""
    return callable(approver) or approver == "interactive"


async def resolve_approval(
    approver: Approver, name: str, args: Mapping[str, Any], ctx: RunContext | None = None
) -> Literal["approve", "deny", "pause"]:
    """Return the approver's verdict, as a word. An exception or an unknown answer denies."""
    check_approver(approver)
    verdict = await verdict_of(approver, name, args, ctx or RunContext())
    return "deny" if isinstance(verdict, Deny) else "pause" if isinstance(verdict, Paused) else "approve"


async def verdict_of(
    approver: Approver, name: str, args: Mapping[str, Any], ctx: RunContext, editable_by_default: bool = True
) -> Verdict:
    """The verdict of an approver that `check_approver` has passed."""
    answer: object = approver
    if not is_gate(approver):
        return "approve"
    if approver == "interactive":
        answer = await run_in_thread(ask_on_terminal, name, show(args).masked())
    elif callable(approver):
        try:
            answer = await _call(approver, name, dict(args), ctx)
        except (Exception, SystemExit):
            log.exception("the approver of %r failed, so the call is denied", name)
            return _FAILED
    if isinstance(answer, bool):
        return "approve" if answer else Deny()
    if isinstance(answer, str) and answer.lower() == "approve":
        return "approve"
    if isinstance(answer, str):
        answer = _ANSWERS.get(answer.lower(), answer)
    if isinstance(answer, Pause):
        return answer.verdict(editable_by_default)
    if isinstance(answer, Paused | Deny):
        return answer
    log.warning("the approver of %r gave an unknown %s, so the call is denied", name, type(answer).__name__)
    return _FAILED


async def strictest_verdict(
    approvers: Iterable[Approver], name: str, args: Mapping[str, Any], ctx: RunContext
) -> Verdict:
    """The first denial, or else the terms of all that pause."""
    paused = None
    for approver in filter(is_gate, approvers):
        verdict = await verdict_of(approver, name, args, ctx)
        if isinstance(verdict, Deny):
            return verdict
        if isinstance(verdict, Paused):
            paused = paused & verdict if paused else verdict
    return paused or "approve"


@dataclass(frozen=True)
class AllOf:
    """An approver that gives the strictest verdict of several."""

    gates: tuple[Approver, ...]
    tool_name: str | None = None
    """The name to tell them, where they know the tool by another than it is served under."""

    async def __call__(self, name: str, args: dict[str, Any], ctx: RunContext) -> Verdict:
        return await strictest_verdict(self.gates, self.tool_name or name, args, ctx)

    def __repr__(self) -> str:
        return " and ".join(getattr(gate, "__name__", None) or str(gate) for gate in self.gates)


async def _call(function: Callable[..., Any], name: str, args: dict[str, Any], ctx: RunContext) -> Any:
    match _context_passing(function):
        case "position":
            return await call_either(function, name, args, ctx)
        case "keyword":
            return await call_either(partial(function, ctx=ctx), name, args)
    return await call_either(function, name, args)


def _context_passing(function: Callable[..., Any]) -> _Passing:
    if isinstance(function, AllOf):
        return "position"
    if not inspect.isfunction(function):  # Other callables can't all be keys.
        return _read_passing(function)
    if function not in _passings:
        _passings[function] = _read_passing(function)
    return _passings[function]


def _read_passing(function: Callable[..., Any]) -> _Passing:
    """How a function takes the call's context. A third parameter with a default must be named `ctx`."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Written in C.
        return None

    def takes(*positional: None, **keywords: None) -> bool:
        try:
            signature.bind(*positional, **keywords)
        except TypeError:
            return False
        return True

    if "ctx" in signature.parameters and takes(None, None, ctx=None):
        return "keyword"
    if takes(None, None):
        return None
    if takes(None, None, None):
        return "position"
    raise ValueError(
        "approver must be a function of (name, args) or (name, args, ctx), "
        f"but {getattr(function, '__name__', 'this one')} takes ({', '.join(signature.parameters)})"
    )


def ask_on_terminal(name: str, args: Mapping[str, Any]) -> bool:
    """Ask on standard error, one prompt at a time. Anything but yes is no."""
    question = printable(f"Run {name} with {to_json(args, fallback=str).decode()}?")
    with _prompt:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        try:
            return input().strip().lower() in ("y", "yes")
        except (EOFError, OSError):
            return False
