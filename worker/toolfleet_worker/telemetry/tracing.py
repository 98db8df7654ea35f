"""OpenTelemetry spans, under the GenAI `execute_tool` convention. Arguments and results stay out of them."""

import sys
from typing import TYPE_CHECKING, Any

from toolfleet_broker.ledger.reports import Claimed
from toolfleet_registry.context import RunContext
from toolfleet_registry.execution.outcomes import Outcome

if TYPE_CHECKING:
    from opentelemetry.trace import Span
else:
    Span = Any

__all__ = ["Span", "end", "is_on", "start"]


def is_on() -> bool:
    """Whether this process has set a tracer provider. Without one, calls pay nothing."""
    trace = sys.modules.get("opentelemetry.trace")
    getter = getattr(trace, "get_tracer_provider", None)
    return getter is not None and type(getter()).__name__ not in ("ProxyTracerProvider", "NoOpTracerProvider")


def start(tool: str, ctx: RunContext, carrier: dict[str, str] | None, claim: Claimed) -> Span:
    """Open an attempt's span under the producer's, and make it the current one in this task."""
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    tracer, parent = trace.get_tracer("toolfleet"), TraceContextTextMapPropagator().extract(carrier or {})
    attributes: dict[str, Any] = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": ctx.call_id}
    attributes |= {"toolfleet.batch.id": ctx.batch_id, "toolfleet.call.index": ctx.index}
    if claim.log and claim.log.events and (wait := claim.log.events[-1]).kind == "approval":
        about = attributes | {"toolfleet.approval.id": wait.detail}
        waited = tracer.start_span(
            f"await_approval {tool}", parent, attributes=about, start_time=int(wait.end * 1e6)
        )
        waited.end(int(claim.at * 1e6))
    attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.type": "function"}
    span = tracer.start_span(
        f"execute_tool {tool}", parent, attributes=attributes | {"toolfleet.attempt": ctx.attempt}
    )
    context.attach(trace.set_span_in_context(span))
    return span


def end(span: Span, outcome: Outcome) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("toolfleet.status", outcome.status)
    if outcome.status not in ("ok", "paused"):
        span.set_attribute("error.type", type(outcome.error).__name__ if outcome.error else outcome.status)
        span.set_status(StatusCode.ERROR)
    span.end()
