"""CPU time to load a parsed OpenAPI document and list every tool's schema, beside FastMCP.

    python benchmarks/openapi_load.py DOCUMENT... [--peer-python PATH]

Each measurement has a fresh process. Imports and parsing are not timed. FastMCP can live in an
environment of its own, named by `--peer-python`.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

BASE_URL = "https://api.invalid"

Lister = Callable[[dict[str, Any]], list[Any]]


def toolfleet() -> Lister:
    import httpx_aiohttp  # noqa: F401
    import jsonschema_rs  # noqa: F401

    from toolfleet_registry.openapi import openapi_toolset

    return lambda spec: [tool.schema() for tool in openapi_toolset(spec, base_url=BASE_URL)]


def fastmcp() -> Lister:
    import fastmcp.server.providers.openapi
    import httpx2

    client = httpx2.AsyncClient(base_url=BASE_URL)

    def list_schemas(spec: dict[str, Any]) -> list[Any]:
        server = fastmcp.FastMCP.from_openapi(spec, client=client)
        return [tool.parameters for tool in asyncio.run(server.list_tools())]

    return list_schemas


SYSTEMS = {"toolfleet": toolfleet, "fastmcp": fastmcp}


def measure_here(system: str) -> None:
    list_schemas, spec = SYSTEMS[system](), json.load(sys.stdin)
    start = time.process_time()
    tools = len(list_schemas(spec))
    print(json.dumps([time.process_time() - start, tools]))


def measure(python: str, system: str, spec: str, runs: int) -> str:
    seconds = []
    for _ in range(runs):
        run = subprocess.run(
            [python, __file__, "--child", system], input=spec, capture_output=True, text=True
        )
        if run.returncode:
            return f"failed: {run.stderr.strip().splitlines()[-1][:100]}"
        taken, tools = json.loads(run.stdout.splitlines()[-1])
        seconds.append(taken)
    return f"{statistics.median(seconds) * 1000:7.0f} ms, {tools} tools"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("documents", nargs="*", type=Path)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has fastmcp")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is shown")
    parser.add_argument("--child", choices=SYSTEMS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure_here(options.child)
        return
    if not options.documents or options.runs < 1:
        parser.error("give at least one OpenAPI document, and at least one run")

    from toolfleet_registry.openapi.parsing import parse_file

    pythons = {"toolfleet": sys.executable}
    if subprocess.run([options.peer_python, "-c", "import fastmcp"], capture_output=True).returncode:
        print("fastmcp is skipped: it is not installed. Name a Python that has it with --peer-python.")
    else:
        pythons["fastmcp"] = options.peer_python
    for path in options.documents:
        spec = json.dumps(parse_file(path))
        for system, python in pythons.items():
            print(f"{path.name:32} {system:10} {measure(python, system, spec, options.runs)}", flush=True)


if __name__ == "__main__":
    main()
