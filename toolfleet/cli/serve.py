"""`toolfleet serve`."""

import logging
import sys
from typing import Annotated

import typer

from toolfleet.cli.options import Namespace, Url


def serve(
    host: Annotated[
        str, typer.Option(envvar="TOOLFLEET_HOST", help="Beyond loopback, put a TLS proxy in front.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(envvar="TOOLFLEET_PORT", min=0, max=65535, help="0 takes any free port.")
    ] = 8000,
    access_log: Annotated[
        bool, typer.Option("--access-log", envvar="TOOLFLEET_ACCESS_LOG", help="Log each request.")
    ] = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve the HTTP API and the console."""
    import uvloop

    from toolfleet.fleet import AsyncFleet
    from toolfleet_registry.errors import import_extra
    from toolfleet_worker.telemetry.logs import log_to_stderr

    serving = import_extra("toolfleet.gateway.serving", "serve")
    log_to_stderr("info", as_json=not sys.stderr.isatty())
    logging.getLogger("uvicorn.access").setLevel(logging.INFO)
    fleet = AsyncFleet(url, namespace=namespace)
    with serving.listen(host, port) as listener:
        uvloop.run(serving.run_gateway(fleet, listener, access_log))
