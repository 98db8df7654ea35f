"""A refund pauses, its agent's process goes, a person approves, and a new process gets the one payment."""

import json
import select
import signal
import subprocess
import sys

import pytest

from tests.processes import wait_until

pytestmark = pytest.mark.parametrize("app", ["langgraph_app", "pydantic_app", "openai_app"])


@pytest.fixture
def start(app, served, tmp_path):
    started = []

    def start(on_pause):
        command = [sys.executable, "-m", "tests.frameworks.resumable", app, tmp_path, on_pause]
        env = served.env() | {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
        started.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def answer_of(process):
    assert select.select([process.stdout], [], [], 90)[0], "the backend did not answer"
    return json.loads(process.stdout.readline())


def end(process, sig):
    process.send_signal(sig)
    assert process.wait(30) == (0 if sig == signal.SIGTERM else -sig)


def only_approval(fleet):
    (approval,) = wait_until(fleet.approvals.pending, timeout=90)
    return approval


@pytest.mark.timeout(300)
def test_a_suspended_run_outlives_a_kill_and_a_shutdown(start, fleet, served):
    for sig in (signal.SIGKILL, signal.SIGTERM):
        backend = start("suspend")
        (suspension,) = answer_of(backend)
        end(backend, sig)
        assert suspension["approval_id"] == only_approval(fleet).id
    assert served.entries("refund") == []
    only_approval(fleet).approve(by="desk-1")
    assert answer_of(start("suspend")) == ["refunded 250"]
    assert served.entries("refund") == ["refund A-1 250"]


@pytest.mark.timeout(300)
def test_a_waiting_run_outlives_a_shutdown_and_a_kill(start, fleet, served):
    backend = start("wait")
    withdrawn = only_approval(fleet)
    end(backend, signal.SIGTERM)
    assert fleet.approvals.get(withdrawn.id).status == "cancelled"
    backend = start("wait")
    approval = only_approval(fleet)
    end(backend, signal.SIGKILL)
    approval.approve(by="desk-1")
    assert answer_of(start("wait")) == ["refunded 250"]
    assert (served.entries("refund"), fleet.approvals.count()) == (["refund A-1 250"], 0)
