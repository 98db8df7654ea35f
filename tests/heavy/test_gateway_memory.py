"""A gateway under a cap on memory, against clients that send too much or read nothing."""

import json
import re
import resource
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.gateway.gateways import Gateway, submit
from tests.processes import wait_until
from tests.tools import call

MB = 1_000_000
CAP = 600 * MB
LARGE = [call("repeat", text="x", times=MB // 2)] * 40


@pytest.fixture
def capped(served):
    gateway = Gateway(served)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (CAP, CAP))
    yield gateway
    gateway.close_clients()
    assert '"level": "error"' not in gateway.process.log
    gateway.process.kill()


def peak_memory(gateway):
    return 1024 * int(
        re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1]
    )


def stall(stack, gateway, client, route, body=""):
    """Thirty requests whose answers are never read."""
    head = f"{route} HTTP/1.1\r\nhost: gateway\r\nauthorization: Bearer {client.token}\r\n"
    connections = [stack.enter_context(gateway.connect()) for _ in range(30)]
    for each in connections:
        each.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
    return connections


def wait_for_answers(connections):
    for each in connections:
        with suppress(ConnectionError):
            each.recv(1, socket.MSG_PEEK)


def test_500_megabytes_of_headers_are_refused_at_once(capped):
    before = peak_memory(capped)
    with capped.connect() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nx: " + b"y" * MB)
        assert connection.recv(100).startswith(b"HTTP/1.1 431")
        with suppress(ConnectionError):
            for _ in range(500):
                connection.sendall(b"y" * MB)
    assert peak_memory(capped) < before + 10 * MB


@pytest.mark.parametrize(
    "route", ["GET {path}", "GET {path}/timeline", "GET {path}/events", "POST /v1/batches"]
)
def test_thirty_stalled_readers_of_a_large_batch_leave_room_for_one_that_reads(capped, route):
    producer = capped.client("submit")
    path = f"/v1/batches/{submit(producer, *LARGE, key='turn-1', wait=60)['id']}"
    body = json.dumps({"calls": LARGE, "key": "turn-1"}) if route.startswith("POST") else ""
    with ExitStack() as stack:
        wait_for_answers(stall(stack, capped, producer, route.format(path=path), body))
        assert len(producer.get(path).json()["results"]) == len(LARGE)
    print(route, peak_memory(capped) // MB, "MB")
    assert peak_memory(capped) < 500 * MB


@pytest.mark.parametrize("until", ["done", "blocked"])
def test_thirty_long_polls_keep_none_of_the_results_so_far(capped, fleet, tmp_path, until):
    producer = capped.client("submit")
    batch = fleet.batch(submit(producer, *LARGE, call("hold", until=str(tmp_path / "go")))["id"])
    wait_until(lambda: batch.status().counts.get("ok") == len(LARGE))
    before = peak_memory(capped)
    with ExitStack() as stack:
        polls = stall(stack, capped, producer, f"GET /v1/batches/{batch.id}?wait=600&until={until}")
        capped.wait_for_long_waits(30)
        assert peak_memory(capped) < before + 20 * MB
        (tmp_path / "go").touch()
        wait_for_answers(polls)
    assert peak_memory(capped) < 500 * MB
