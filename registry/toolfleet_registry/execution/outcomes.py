"""How an attempt can end, and whether another follows."""

import random
from typing import Any, Literal

import msgspec

from toolfleet_registry.context import RunContext, StateChanges
from toolfleet_registry.errors import ToolAuthRequired, ToolError
from toolfleet_registry.execution.error_text import describe
from toolfleet_registry.execution.materializing import is_flat, materialize
from toolfleet_registry.execution.rendering import Materialized, Rendered, ToolOutput, render
from toolfleet_registry.media import Media
from toolfleet_registry.results import Status
from toolfleet_registry.tools.shown import Review

FIRST_BACK_OFF = 0.2
LONGEST_BACK_OFF = 60.0

_encode = msgspec.json.Encoder().encode


class Outcome(msgspec.Struct):
    """The end of one attempt. `content`, `value` and `truncated` are as `render` gives them."""

    status: Status | Literal["paused"]
    content: str | None = None
    value: bytes = b"null"
    truncated: bool = False
    ran: bool = False
    """Whether this counts as an attempt."""
    retry_in: float | None = None
    crashed: bool = False
    harmless: bool = False
    """Whether an attempt that counts is known to have had no effect."""
    changes: StateChanges | None = None
    error: BaseException | None = None
    review: Review | None = None
    """Of a call that is paused."""
    digest: str | None = None
    """Of the arguments that were paused, or that passed the gate."""
    media: tuple[Media, ...] = ()


def returned(value: Any, ctx: RunContext) -> Outcome:
    """The tool's body gave `value`."""
    limit = ctx.max_result_bytes
    if not ctx.secrets:  # The usual results have nothing to read, mask or cut, and skip those steps.
        if value is None:
            return Outcome("ok", "", b"null", False, True, changes=ctx.state_changes())
        if type(value) is str and value.isascii() and len(value) <= limit:
            return Outcome("ok", value, b"", False, True, changes=ctx.state_changes())
        if type(value) is dict and is_flat(value):
            try:
                if len(encoded := _encode(value)) <= limit:
                    return Outcome("ok", None, encoded, False, True, changes=ctx.state_changes())
            except ValueError:  # A lone surrogate, or a huge integer.
                pass
    value = materialize(value, limit)
    if type(value) is Materialized and value.problem:
        return unusable(f"its result {value.problem}", ctx)
    result = render(value, ctx.secrets, limit)
    changes = ctx.state_changes()
    return Outcome(
        "ok", result.content, result.value, result.truncated, True, changes=changes, media=result.media
    )


def unusable(problem: str, ctx: RunContext) -> Outcome:
    """The tool's body finished, so it is not retried, but what it gave can't be kept."""
    text = render(f"Error: the tool ran, but {problem}.", ctx.secrets, ctx.max_result_bytes)
    return Outcome("error", text.content, truncated=text.truncated, ran=True)


def failed(error: BaseException, ctx: RunContext, retry_in: float | None = None) -> Outcome:
    """The attempt raised `error`. `retry_in` is what the policy allows, which a `ToolError` can change."""
    output = ToolOutput(f"Error: {describe(error)}")
    if isinstance(error, ToolError):
        output = ToolOutput(output.content, error.value, media=error.media)
        if not error.retry:
            retry_in = None
        elif retry_in is not None and error.retry_after is not None:
            retry_in = error.retry_after
    result = _explained(output, ctx)
    return Outcome(
        "error",
        result.content,
        result.value,
        result.truncated,
        True,
        retry_in,
        error=error,
        media=result.media,
    )


def auth_required(error: ToolAuthRequired, ctx: RunContext, ran: bool) -> Outcome:
    """A person must give consent first."""
    consent = {"consent_url": error.consent_url, "scopes": error.scopes}
    result = _explained(ToolOutput(error.as_model_error(), consent), ctx)
    return Outcome("auth_required", result.content, result.value, result.truncated, ran, harmless=ran)


def _explained(output: ToolOutput, ctx: RunContext) -> Rendered:
    """A failure's text, with its value if that has a JSON form."""
    read = materialize(output, ctx.max_result_bytes)
    if read.problem:
        read = materialize(ToolOutput(output.content, media=output.media), ctx.max_result_bytes)
    return render(read, ctx.secrets, ctx.max_result_bytes)


def invalid(problem: object) -> Outcome:
    return Outcome("invalid", f"Error: {problem}")


def denied(reason: str) -> Outcome:
    return Outcome("denied", f"The call was not approved: {reason}")


def cancelled(why: str, *, ran: bool, ran_before: bool) -> Outcome:
    effect = "The tool may have run." if ran or ran_before else "The tool did not run."
    return Outcome("cancelled", f"Error: the call was cancelled: {why}. {effect}", ran=ran)


def not_unique(tool: str) -> Outcome:
    return invalid(
        f"an earlier call of {tool} had the same values for its unique arguments, but other arguments, "
        "so this one did not run"
    )


def back_off(attempt: int) -> float:
    """Seconds to wait after the given attempt failed."""
    return min(FIRST_BACK_OFF * 2.0 ** min(attempt - 1, 16), LONGEST_BACK_OFF) * random.uniform(0.5, 1)
