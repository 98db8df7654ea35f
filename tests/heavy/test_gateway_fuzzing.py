"""Generated requests against every route."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.gateway.gateways import Gateway

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# A generated `wait` would hold the run up, so it is pinned. test_batches.py has its bad values.
CONFIG = '[parameters]\n"query.wait" = 0\n'
ONE_TOOL = "from tests.tools import add\nfrom toolfleet import Registry\nregistry = Registry([add])"


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("scope", "paths"),
    [
        ("submit", "batches(?!.*/calls)|tools$|token"),
        ("approve", "approvals|permissions|status|time|tools/[^/]*$|metrics|healthz"),
        ("operate", "calls|pause|resume|erasures|actions"),
    ],
)
def test_schemathesis_finds_no_server_error_and_nothing_undocumented(
    site, redis_server, tmp_path, scope, paths
):
    # With no worker a generated batch never ends, and each request for its events waits out a time limit.
    (tmp_path / "one_tool.py").write_text(ONE_TOOL)
    site.worker("one_tool:registry")
    gateway = Gateway(site, "--access-log")
    client = gateway.client(scope)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{gateway.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {client.token}", "--checks", CHECKS, "--seed", "1"]
    command += [
        "--phases",
        "examples,coverage,fuzzing",
        "--max-examples",
        "20",
        "--include-path-regex",
        paths,
    ]
    command += ["--exclude-operation-id", "stream_approvals"]  # It never ends.
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    gateway.close_clients()
    for key in redis_server.client.scan_iter(f"{site.namespace}:batch:*"):
        site.fleet().batch(key.rpartition(":")[2]).cancel()
    assert "HTTP/1.1" in gateway.process.log
    assert ran.returncode == 0, ran.stdout + ran.stderr
