"""The Kubernetes example without a node: a real API server judges it, and its pods run as processes."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.data import ROOT
from tests.processes import RedisServer, Worker, free_port, wait_until
from toolfleet import Fleet

EXAMPLE = ROOT / "examples/kubernetes/toolfleet.yaml"
OBJECTS = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(EXAMPLE.read_text())}
WORKER, GATEWAY = (
    OBJECTS["Deployment", f"toolfleet-{name}"]["spec"]["template"]["spec"] for name in ("worker", "gateway")
)


@pytest.fixture(scope="module")
def kubectl(program, tmp_path_factory):
    """Speaks to an API server of its own, whose namespace `shop` warns of pods that are not restricted."""
    folder, token = tmp_path_factory.mktemp("kubernetes"), os.urandom(16).hex()
    store, peer, port = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    (folder / "config").touch()
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "key"], check=True, capture_output=True)
    etcd = [
        program("etcd"),
        *(f"--{name}-client-urls={store}" for name in ("listen", "advertise")),
        *(f"--{name}-peer-urls={peer}" for name in ("listen", "initial-advertise")),
        f"--initial-cluster=default={peer}",
    ]
    api = [
        program("kube-apiserver"),
        *(f"--etcd-servers={store}", f"--secure-port={port}", "--cert-dir=.", "--token-auth-file=tokens"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
        "--service-account-issuer=test",
    ]
    servers = [Worker(command, folder / f"{n}.log", {}, folder) for n, command in enumerate((etcd, api))]

    def run(*args, input=None):
        client = [program("kubectl"), "--kubeconfig=config", "--cache-dir=cache", f"--token={token}"]
        client += [f"--server=https://127.0.0.1:{port}", "--certificate-authority=apiserver.crt"]
        return subprocess.run(
            [*client, *args], cwd=folder, env={}, input=input, capture_output=True, text=True
        )

    def is_ready():
        assert [server.log[-2000:] for server in servers if server.process.poll() is not None] == []
        return run("get", "--raw=/readyz").returncode == 0

    try:
        wait_until(is_ready, timeout=90)
        run("create", "namespace", "shop").check_returncode()
        run("label", "namespace", "shop", "pod-security.kubernetes.io/warn=restricted").check_returncode()
        yield run
    finally:
        for server in servers:
            server.kill()


def apply(kubectl, text):
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    return kubectl("apply", "--namespace=shop", "--filename=-", *strictly, input=text)


def test_an_api_server_accepts_the_example_as_restricted_pods(kubectl):
    applied = apply(kubectl, EXAMPLE.read_text())
    assert applied.returncode == 0, applied.stderr
    assert applied.stdout.count(" created") == len(OBJECTS)


@pytest.mark.parametrize("right, wrong", [("periodSeconds", "period"), ("Root: true", "Root: false")])
def test_the_same_check_refuses_a_fault(kubectl, right, wrong):
    assert apply(kubectl, EXAMPLE.read_text().replace(right, wrong)).returncode != 0


def test_a_worker_may_stop_for_longer_than_a_call_may_run():
    variables = {each["name"]: each["value"] for each in WORKER["containers"][0]["env"]}
    assert WORKER["terminationGracePeriodSeconds"] >= int(variables["TOOLFLEET_CALL_TIMEOUT"]) + 15


def test_the_pods_run_their_probes_tell_the_truth_and_the_autoscaler_has_its_metric(tmp_path, request):
    redis, port = RedisServer(tmp_path / "redis"), str(free_port())
    request.addfinalizer(redis.kill)
    shutil.copy(ROOT / "examples/shop.py", tmp_path)
    secret = {"TOOLFLEET_URL": redis.url, "PATH": str(Path(sys.executable).parent)}
    (worker,), (gateway,) = WORKER["containers"], GATEWAY["containers"]

    def start(container):
        command = [{"0.0.0.0": "127.0.0.1", "8000": port}.get(word, word) for word in container["command"]]
        env = secret | {each["name"]: each["value"] for each in container.get("env", ())}
        process = Worker(command, tmp_path / f"{container['name']}.log", env, tmp_path)
        request.addfinalizer(process.kill)
        return process.wait_ready()

    def run(*command):
        return subprocess.run(command, env=secret, capture_output=True, text=True)

    def get(path, **options):
        return httpx.get(f"http://127.0.0.1:{port}{path}", timeout=30, trust_env=False, **options)

    def ready():
        return (
            run(*worker["readinessProbe"]["exec"]["command"]).returncode == 0,
            get(gateway["readinessProbe"]["httpGet"]["path"]).is_success,
        )

    start(gateway)
    assert ready() == (False, True)
    process = start(worker)
    assert ready() == (True, True)
    assert process.stop() == 0

    with Fleet(redis.url) as fleet:
        fleet.submit([{"name": "find_order", "arguments": {"order_id": "A-1001"}}] * 120)
    token = run("toolfleet", "token", "create", "prometheus", "--scope", "metrics").stdout.strip()
    scraped = text_string_to_metric_families(
        get("/metrics", headers={"authorization": f"Bearer {token}"}).text
    )
    (scale,) = OBJECTS["HorizontalPodAutoscaler", "toolfleet-worker"]["spec"]["metrics"]
    metric, target = scale["external"]["metric"], scale["external"]["target"]
    wanted = (metric["name"], metric["selector"]["matchLabels"])
    (demand,) = [it.value for family in scraped for it in family.samples if (it.name, it.labels) == wanted]
    assert math.ceil(demand / int(target["averageValue"])) == 3

    redis.kill()
    assert ready() == (False, False)
