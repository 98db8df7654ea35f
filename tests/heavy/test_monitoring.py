"""The real Flower, Sentry SDK and OpenTelemetry instrumentation see each attempt, and no credential."""

import gzip
import json
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from opentelemetry.sdk.trace import TracerProvider
from sentry_sdk.envelope import Envelope

from tests.processes import free_port, wait_until
from tests.tools import call

TOOLS = "tests.heavy.monitored_tools:tools"
APP = (
    "from tests.heavy.monitored_tools import tools\nfrom toolfleet import celery_app\napp = celery_app(tools)"
)


def test_flower_shows_the_worker_and_its_calls_and_can_stop_one(site):
    (site.folder / "fleet_app.py").write_text(APP)
    site.worker(TOOLS, name="one@host")
    port, fleet = free_port(), site.fleet()
    flower = [
        sys.executable,
        "-m",
        "celery",
        "-A",
        "fleet_app",
        "flower",
        "--address=127.0.0.1",
        f"--port={port}",
    ]
    site.worker(command=["env", "FLOWER_UNAUTHENTICATED_API=true", *flower], wait=False)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:

        def get(path):
            with suppress(httpx.TransportError):
                return client.get(path).json()
            return {}

        def task(batch_id, state):
            return wait_until(
                lambda: (it := get("/api/tasks").get(f"{batch_id}-0", {})).get("state") == state and it
            )

        # Flower itself turns the events on.
        wait_until(lambda: fleet.run([call("echo")]) and get("/api/tasks"), timeout=60)
        assert task(fleet.run([call("add", a=1, b=2)]).batch_id, "SUCCESS")["name"] == "tool.add"
        failed = task(fleet.run([call("whoami", leak=True)], identity="ann", retries=1).batch_id, "FAILURE")
        assert (failed["retries"], failed["worker"]) == (1, "one@host")
        assert "refused Bearer ***" in failed["exception"]

        running = fleet.submit([call("hold", until="never")])
        task(running.id, "STARTED")
        worker = wait_until(
            lambda: (
                (it := get("/api/workers?refresh=1&workername=one@host").get("one@host", {})).get("active")
                and it
            )
        )
        assert [each["id"] for each in worker["active"]] == [f"{running.id}-0"]
        assert "tool.hold" in worker["registered"] and worker["stats"]["total"]["tool.add"] == 1
        (row,) = wait_until(lambda: [row for row in get("/workers?json=1")["data"] if row.get("active")])
        assert (row["hostname"], row["status"], row["active"]) == ("one@host", True, 1)
        assert client.get("/worker/one@host").status_code == 200

        client.post(f"/api/task/revoke/{running.id}-0?terminate=true").raise_for_status()
        assert running.wait(30)[0].status == "cancelled"
        task(running.id, "REVOKED")
        assert "s3cret" not in json.dumps([get("/api/tasks"), worker])


class Sentry(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.bodies.append(gzip.decompress(body))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def test_sentry_reports_each_failure_under_its_task_and_no_retry_or_credential(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), Sentry) as sentry:
        sentry.bodies = []
        threading.Thread(target=sentry.serve_forever, args=[0.01], daemon=True).start()
        worker = site.worker(TOOLS, sentry_dsn=f"http://key@127.0.0.1:{sentry.server_port}/1")
        fleet = site.fleet()
        calls = [
            call("misbehave", how="bare"),
            call("misbehave_async", how="timeout"),
            call("whoami", leak=True),
        ]
        batch = fleet.run(calls, identity="ann").batch_id
        slow = fleet.run([call("hold", until="never")], timeout=0.05).batch_id
        assert fleet.run([call("flaky", failures=1)], retries=1)[0].ok
        assert worker.stop() == 0
        sentry.shutdown()
    events = [event for body in sentry.bodies if (event := Envelope.deserialize(body).get_event())]
    assert {
        event["tags"]["celery_task_id"]: (
            event["extra"]["celery-job"]["task_name"],
            event["exception"]["values"][-1]["type"],
        )
        for event in events
    } == {
        f"{batch}-0": ("tool.misbehave", "KeyError"),
        f"{batch}-1": ("tool.misbehave_async", "TimeoutError"),
        f"{batch}-2": ("tool.whoami", "RuntimeError"),
        f"{slow}-0": ("tool.hold", "SoftTimeLimitExceeded"),
    }
    sent = b"".join(sentry.bodies)
    assert len(events) == 4 and b"tools.py" in sent and b"Bearer ***" in sent and b"s3cret" not in sent


def test_opentelemetry_gives_each_attempt_a_celery_span_in_the_producers_trace(site):
    worker = site.worker(TOOLS, spans=site.folder / "spans")
    calls = [call("add", a=1, b=2), call("flaky", failures=1), call("whoami", leak=True), *[call("echo")] * 5]
    with TracerProvider().get_tracer("test").start_as_current_span("turn") as turn:
        batch = site.fleet().run(calls, identity="ann", retries=1).batch_id
    assert worker.stop() == 0
    text = (site.folder / "spans").read_text()
    spans = {span["context"]["span_id"]: span for span in map(json.loads, text.splitlines())}
    tasks = sorted(
        (span for span in spans.values() if span["name"].startswith("run/")), key=lambda s: s["start_time"]
    )
    states = [[] for _ in calls]
    for span in tasks:
        index = int(span["attributes"]["messaging.message.id"].removeprefix(f"{batch}-"))
        states[index].append(span["attributes"]["celery.state"])
        assert span["name"] == f"run/tool.{calls[index]['name']}"
        assert spans[span["parent_id"]]["attributes"]["toolfleet.call.index"] == index
        assert int(span["context"]["trace_id"], 16) == turn.context.trace_id
    assert states == [["SUCCESS"], ["RETRY", "SUCCESS"], ["RETRY", "FAILURE"], *[["SUCCESS"]] * 5]
    assert "Bearer ***" in text and "s3cret" not in text
