"""Tools in a project that uses Sentry and OpenTelemetry as their own docs say, with nothing for toolfleet."""

import os

import sentry_sdk
from celery.signals import worker_process_init
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider, export

from tests.tools import add, echo, flaky, hold, misbehave, misbehave_async, whoami

tools = [add, echo, flaky, hold, misbehave, misbehave_async, whoami]

if dsn := os.environ.get("TOOLFLEET_SENTRY_DSN"):
    sentry_sdk.init(dsn)


@worker_process_init.connect
def start_tracing(**_):
    if path := os.environ.get("TOOLFLEET_SPANS"):
        out = open(path, "a")  # noqa: SIM115
        exporter = export.ConsoleSpanExporter(out=out, formatter=lambda span: span.to_json(None) + "\n")
        provider = TracerProvider()
        provider.add_span_processor(export.BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        CeleryInstrumentor().instrument()
