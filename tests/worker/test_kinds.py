"""Public data, and tools of every kind, through a real worker."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.data import public_data
from tests.processes import wait_until
from tests.tools import call


def test_every_bfcl_batch_comes_back_unchanged_and_in_order(site):
    path = public_data("tool-calls/bfcl.jsonl")
    batches = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    site.worker("tests.bfcl_tools:registry", bfcl=path)
    fleet = site.fleet()
    sent = [[call(f"{b['id']}.{c['name']}", **c["arguments"]) for c in b["calls"]] for b in batches]
    submitted = [fleet.submit(calls) for calls in sent]
    assert len(submitted) == 218
    for calls, batch in zip(sent, submitted, strict=True):
        assert json.dumps([call(r.name, **r.value) for r in batch.wait(60)]) == json.dumps(calls)
    assert fleet.run([call("parallel_0.spotify.play", artist=1)])[0].status == "invalid"


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append(self.headers["authorization"])
        body = json.dumps({"path": self.path, "echo": self.headers["authorization"]}).encode()
        self.send_response(503 if len(self.server.seen) == 1 else 200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


SPEC = """
openapi: 3.1.0
info: {title: Billing, version: "1"}
paths:
  /refunds/{id}:
    post:
      operationId: refund
      parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
"""
OTHERS = """
from langchain_core.tools import tool
from pydantic_ai import Agent
from toolfleet import AgentTool, adapt_tool

@tool
def shout(text: str) -> str:
    "Shout."
    return text.upper()

registry = [adapt_tool(shout), AgentTool(Agent("test", name="helper"))]
"""
FILE = """
sources:
  - python: others:registry
  - openapi: billing.yaml
    base_url: ${TOOLFLEET_API}
    prefix: billing_
  - mcp: [PYTHON, -m, mcp_server_time]
settings:
  billing_*:
    approver: pause
    retries: 1
    auth: {scheme: bearer, token: "${TOOLFLEET_API_TOKEN}"}
"""


def test_one_file_puts_every_kind_on_a_worker(site):
    files = {"billing.yaml": SPEC, "others.py": OTHERS, "tools.yaml": FILE.replace("PYTHON", sys.executable)}
    for name, text in files.items():
        (site.folder / name).write_text(text)
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as api:
        api.seen = []
        threading.Thread(target=api.serve_forever, args=[0.01], daemon=True).start()
        variables = {"api": f"http://127.0.0.1:{api.server_port}", "api_token": "s3cret-token"}
        listed = json.loads(site.cli("tools", "tools.yaml", "--json", **variables).stdout)
        assert [(t["name"], t["auth"]) for t in listed if t["approver"] == "pause"] == [
            ("billing_refund", "bearer")
        ]

        worker, fleet = site.worker("tools.yaml", **variables), site.fleet()
        calls = [call("billing_refund", id=7), call("billing_refund", id="x"), call("shout", text="hi")]
        batch = fleet.submit(
            [*calls, call("get_current_time", timezone="UTC"), call("call_helper", prompt="hi")]
        )
        wait_until(fleet.approvals.pending)[0].approve(by="desk-1")
        refund, bad, shout, time, agent = batch.wait(60)
        api.shutdown()
    assert (refund.attempts, refund.value["path"], api.seen) == (2, "/refunds/7", ["Bearer s3cret-token"] * 2)
    assert "s3cret" not in refund.content + worker.log
    assert (bad.status, shout.value, agent.status) == ("invalid", "HI", "ok")
    assert json.loads(time.content)["timezone"] == "UTC"
    assert worker.stop() == 0
