"""What comes of an attempt that raised, ran out of time, or died with its process."""

import logging
import traceback

from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import InvalidCall, ToolAuthRequired, ToolError
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_registry.execution.processes import ProcessDied
from toolfleet_registry.execution.terms import History, Terms
from toolfleet_registry.limits import MAX_CRASHES
from toolfleet_registry.masking import mask_text, mask_urls

log = logging.getLogger("toolfleet.call")
log.addHandler(logging.NullHandler())  # A failure is a result. Only a program that set up logging hears more.


def after_error(
    error: BaseException, tool: str, ctx: RunContext, terms: Terms, history: History, *, began: bool
) -> Outcome:
    """The outcome of an attempt that raised, in its body or before it."""
    if isinstance(error, InvalidCall) and not began:
        return outcomes.invalid(mask_text(str(error), ctx.secrets).encode(errors="replace").decode())
    if isinstance(error, ProcessDied):
        return after_crash(str(error), history, began=began, may_repeat=terms.may_repeat(history))
    if isinstance(error, ToolAuthRequired):
        return outcomes.auth_required(error, ctx, began)
    if log.isEnabledFor(logging.WARNING):
        trace = mask_urls(mask_text("".join(traceback.format_exception(error)), ctx.secrets))
        log.warning("%s failed on attempt %d\n%s", tool, ctx.attempt, trace.rstrip())
    outcome = outcomes.failed(error, ctx, terms.retry_in(history))
    outcome.harmless = not began or (isinstance(error, ToolError) and not error.effect_unknown)
    return outcome


def after_crash(cause: str, history: History, *, began: bool, may_repeat: bool) -> Outcome:
    """The outcome of an attempt whose process died."""
    crashes = history.crashes + 1
    again = (may_repeat or not began) and crashes < MAX_CRASHES
    times = f" ({crashes} times)" if crashes > 1 else ""
    effect = (
        "The tool may have run, and its effect is unknown."
        if began or history.attempts
        else "The tool did not run."
    )
    content = f"Error: the call was lost: {cause}{times}. {effect}"
    return Outcome("lost", content, ran=began, crashed=True, retry_in=0 if again else None)


def after_timeout(terms: Terms, history: History, *, stopped: bool, retry_timeouts: bool = True) -> Outcome:
    """The outcome of a body that ran out of time. `stopped` says that it is known to have ended."""
    content = f"Error: TimeoutError: the call timed out after {terms.timeout:g} s."
    if not stopped:
        content += " It could not be stopped and may still finish."
    safe = terms.idempotent or (retry_timeouts and stopped)
    return Outcome("timeout", content, ran=True, retry_in=terms.retry_in(history) if safe else None)
