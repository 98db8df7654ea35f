"""docker-compose.yml without a Docker engine: Compose resolves it, and its services run as processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.data import ROOT
from tests.processes import Worker, free_port, wait_until

PASSWORD = os.urandom(24).hex()
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def compose_config(program, folder, **variables):
    """From a copy, so that the developer's own .env and override file stay out of it."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | variables
    return subprocess.run(
        [program("docker-compose"), "config"], cwd=folder, env=env, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services(program, tmp_path_factory):
    resolved = compose_config(program, tmp_path_factory.mktemp("compose"), REDIS_PASSWORD=PASSWORD)
    assert resolved.returncode == 0, resolved.stderr
    return yaml.safe_load(resolved.stdout)["services"]


class Stack:
    """The services as Compose resolved them. Only their addresses change, to free loopback ports."""

    def __init__(self, services, folder):
        self.folder, self.started, port = folder, [], free_port()
        self.gateway = f"http://127.0.0.1:{port}"
        moves = {"@redis:": "@127.0.0.1:", "0.0.0.0": "127.0.0.1", "6379": free_port(), "8000": port}
        pattern = r"@redis:|0\.0\.0\.0|\b6379\b|\b8000\b"
        # The ports of the host are left out: Compose may give those as bare numbers.
        text = json.dumps({name: service | {"ports": None} for name, service in services.items()})
        self.services = json.loads(re.sub(pattern, lambda found: str(moves[found[0]]), text))
        self.services["redis"]["command"] += ["--bind", "127.0.0.1"]
        self.redis_port = self.services["redis"]["command"][2]
        shutil.copy(ROOT / "examples/shop.py", folder)

    def _env(self, name):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return {"PATH": path} | self.services[name]["environment"]

    def start(self, name):
        log = self.folder / f"{name}-{len(self.started)}.log"
        self.started.append(Worker(self.services[name]["command"], log, self._env(name), self.folder))
        return self.started[-1]

    def exec(self, name, *command):
        return subprocess.run(command, env=self._env(name), cwd=self.folder, capture_output=True, text=True)

    def is_healthy(self, name):
        form, *command = self.services[name]["healthcheck"]["test"]
        return self.exec(name, *(["sh", "-c"] if form == "CMD-SHELL" else []), *command).returncode == 0

    def client(self, scope):
        token = self.exec("gateway", "toolfleet", "token", "create", scope, "--scope", scope).stdout.strip()
        headers = {"authorization": f"Bearer {token}"}
        return httpx.Client(base_url=self.gateway, headers=headers, timeout=60, trust_env=False)


@pytest.fixture
def stack(services, tmp_path):
    stack = Stack(services, tmp_path)
    yield stack
    for process in stack.started:
        process.kill()


@pytest.mark.parametrize("variables", [{}, {"REDIS_PASSWORD": ""}])
def test_there_is_no_default_password(program, tmp_path, variables):
    resolved = compose_config(program, tmp_path, **variables)
    assert resolved.returncode != 0 and "put it in .env" in resolved.stderr


def test_only_the_gateway_is_published_and_on_loopback(services):
    (port,) = [port for service in services.values() for port in service.get("ports", ())]
    assert port in services["gateway"]["ports"] and "127.0.0.1" in str(port)


def test_services_restart_and_workers_scale_and_have_time_to_drain(services):
    worker = services["worker"]
    assert {service["restart"] for service in services.values()} == {"unless-stopped"}
    assert "container_name" not in worker
    minutes, seconds = map(int, re.fullmatch(r"(\d+)m(\d+)s", worker["stop_grace_period"]).groups())
    assert 60 * minutes + seconds >= int(worker["environment"]["TOOLFLEET_CALL_TIMEOUT"]) + 15
    assert "ledger" in str(services["redis"]["volumes"]) and "/data" in str(services["redis"]["volumes"])


def test_nothing_runs_as_root(services):
    assert int(re.findall(r"^USER (\S+)", DOCKERFILE, re.MULTILINE)[-1]) > 0
    assert {name: each["user"] for name, each in services.items() if "user" in each} == {"redis": "redis"}


def test_the_build_is_given_just_what_it_copies():
    copied = {path for line in re.findall(r"^COPY ([^-].*) \S+$", DOCKERFILE, re.M) for path in line.split()}
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules and {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert [path for path in copied if not (ROOT / path).exists()] == []


@pytest.mark.timeout(300)  # It starts a dozen Python processes.
def test_a_paused_batch_outlives_a_crash_of_redis_and_health_checks_tell_the_truth(stack):
    redis = stack.start("redis")
    wait_until(lambda: stack.is_healthy("redis"))
    assert not stack.is_healthy("worker")
    *workers, gateway = [stack.start(name) for name in ("worker", "worker", "gateway")]
    for process in (*workers, gateway):
        process.wait_ready()
    assert stack.is_healthy("worker") and stack.is_healthy("gateway")
    findings = json.loads(stack.exec("worker", "toolfleet", "doctor", "--json").stdout)
    assert {finding["level"] for finding in findings} == {"ok"}
    texts = {finding["text"].partition(":")[0] for finding in findings}
    assert {"noeviction", "append-only, appendfsync always", "2 running"} <= texts
    limit = stack.exec("redis", "redis-cli", "-p", stack.redis_port, "config", "get", "maxmemory")
    assert limit.stdout.split() == ["maxmemory", str(1 << 30)]
    anonymous = ["env", "-u", "REDISCLI_AUTH", "redis-cli", "-p", stack.redis_port]
    assert "NOAUTH" in stack.exec("redis", *anonymous, "ping").stdout

    with stack.client("submit") as producer, stack.client("approve") as desk:
        refund = {"name": "refund", "arguments": {"order_id": "A-1001", "amount": 250}}
        batch = producer.post("/v1/batches", json={"calls": [refund]}).json()["id"]
        (approval,) = wait_until(lambda: desk.get("/v1/approvals").json()["approvals"])
        redis.kill()
        assert not stack.is_healthy("redis") and not stack.is_healthy("gateway")
        stack.start("redis")
        wait_until(lambda: stack.is_healthy("gateway"))
        desk.post(f"/v1/approvals/{approval['id']}", json={"decision": "approve"}).raise_for_status()
        (result,) = producer.get(f"/v1/batches/{batch}?wait=50").json()["results"]
    assert result["content"] == "refunded 250.00 on A-1001"

    assert [process.stop() for process in (*workers, gateway)] == [0, 0, 0]
    assert [process.log_path for process in stack.started if PASSWORD in process.log] == []
