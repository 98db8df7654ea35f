"""`toolfleet worker`."""

import os
import sys
from typing import Annotated, Any, Literal

import typer

from toolfleet.cli.options import TOOLS_HELP, Namespace, Url


def worker(
    tools: Annotated[str, typer.Argument(envvar="TOOLFLEET_TOOLS", help=TOOLS_HELP)],
    concurrency: Annotated[
        int | None,
        typer.Option(
            "--concurrency", "-c", help="Calls at once. [env: TOOLFLEET_CONCURRENCY; default: 10000]"
        ),
    ] = None,
    runners: Annotated[
        int | None,
        typer.Option(
            help="Processes that run calls. With 1, all tools share one. "
            "[env: TOOLFLEET_RUNNERS; default: one a core for async tools, and one a core for sync tools]"
        ),
    ] = None,
    queue: Annotated[
        list[str] | None,
        typer.Option("--queue", "-Q", help="Serve only these queues. [env: TOOLFLEET_QUEUE]"),
    ] = None,
    name: Annotated[str | None, typer.Option(envvar="TOOLFLEET_NAME", help="The Celery node name.")] = None,
    events: Annotated[
        bool, typer.Option("--events", "-E", envvar="TOOLFLEET_EVENTS", help="Send Celery's task events.")
    ] = False,
    max_memory_per_child: Annotated[
        int | None,
        typer.Option(
            min=1,
            envvar="TOOLFLEET_MAX_MEMORY_PER_CHILD",
            help="Replace a runner that uses more KiB than this.",
        ),
    ] = None,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        typer.Option(envvar="TOOLFLEET_LOG_LEVEL", case_sensitive=False),
    ] = "info",
    log_format: Annotated[
        Literal["text", "json"] | None,
        typer.Option(envvar="TOOLFLEET_LOG_FORMAT", help="[default: text on a terminal, else json]"),
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Run a Celery worker that serves these tools."""
    from toolfleet_registry.loading import load_tools
    from toolfleet_worker.celery.app import celery_app
    from toolfleet_worker.celery.launch import run_worker
    from toolfleet_worker.telemetry.logs import log_to_stderr

    log_to_stderr(log_level, as_json=log_format == "json" if log_format else not sys.stderr.isatty())
    # So that a plain `Fleet()` at the top of the tools' module is this worker's own fleet too.
    os.environ.update(
        {name: value for name, value in (("TOOLFLEET_URL", url), ("TOOLFLEET_NAMESPACE", namespace)) if value}
    )
    given: dict[str, Any] = {
        "concurrency": concurrency,
        "runners": runners,
        "queue": queue and ",".join(queue),
    }
    app = celery_app(load_tools(tools), **given)
    raise typer.Exit(run_worker(app, name, task_events=events, max_memory_per_child=max_memory_per_child))
