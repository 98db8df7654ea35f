import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from tests.gateway.gateways import Gateway, approval_of, refund, submit
from tests.tools import call

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# A generated `wait` would hold the run up, so it is pinned. test_batches.py has its bad values.
CONFIG = '[parameters]\n"query.wait" = 0\n'
ONE_TOOL = "from tests.tools import add\nfrom toolfleet import Registry\nregistry = Registry([add])"


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("scope", "paths"), [("submit", "batches|tools|token"), ("approve", "approvals|status|metrics|healthz")]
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


def test_real_answers_match_the_document(producer, desk, fleet):
    document = producer.get("/openapi.json").json()
    waiting = submit(producer, refund(), call("echo"))["id"]
    ended = submit(producer, call("flaky", failures=1, retry_after=0), call("nope"), retries=1, wait=30)["id"]
    approval = approval_of(fleet, waiting).id
    asked = [(producer, "/v1/batches/{id}", each) for each in (waiting, ended)]
    asked += [(desk, "/v1/batches/{id}/timeline", each) for each in (waiting, ended)]
    asked += [(desk, path, approval) for path in ("/v1/approvals", "/v1/approvals/{id}", "/v1/status")]
    for client, path, id in asked:
        described = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]
        answer, name = client.get(path.format(id=id)).json(), described["schema"]["$ref"].rpartition("/")[2]
        jsonschema.validate(answer, described["schema"] | {"components": document["components"]})
        assert answer.keys() == document["components"]["schemas"][name]["properties"].keys()
