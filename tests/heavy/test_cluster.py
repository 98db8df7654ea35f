"""A fleet on a real Redis Cluster."""

import json
import re
import sys

import httpx
import pytest

from tests.broker.redis.everything import use_batches_and_approvals, use_celery
from tests.broker.redis.servers import self_signed
from tests.data import ROOT
from tests.heavy.cluster import SLOTS, Cluster, Node, slot_of
from tests.processes import TOOLFLEET, Site, free_port, wait_until
from tests.tools import call
from toolfleet import Fleet, FleetUnavailable, celery_app


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    """Its URL names a replica of a node that does not have its slot, and the manual's ACL user."""
    manual = (ROOT / "docs/guarantees.md").read_text()
    (rule,) = re.findall(r"ACL SETUSER toolfleet on >PASSWORD(.*?)```", manual, re.DOTALL)
    (more,) = re.findall(r"\| A Cluster \| Add `(.*?)`", manual)
    rules = f"{rule} {more}".replace("\\", "").replace("toolfleet", "shop").split()
    for node in cluster.nodes:
        node.client.execute_command("ACL", "SETUSER", "shop", "on", ">secret", *rules)
    owner = cluster.nodes.index(cluster.owner("shop"))
    url = cluster.nodes[3 + (owner + 1) % 3].url.replace("//", "//shop:secret@")
    site = Site(url, tmp_path_factory.mktemp("site"), "shop")
    try:
        site.worker()
        yield site
    finally:
        site.close()


def test_everything_works_from_any_node_in_one_slot_and_follows_it(cluster, site):
    fleet = site.fleet()
    for _ in range(2):
        use_batches_and_approvals(fleet)
        use_celery(site, fleet)
        owner = cluster.owner("shop")
        assert owner.cluster("COUNTKEYSINSLOT", slot_of("shop")) > 0
        assert [node for node in cluster.primaries if node.client.keys("{shop}*")] == [owner]
        assert {key[:6] for node in cluster.primaries for key in node.client.keys("*")} == {"{shop}"}
        assert cluster.move("shop") is not owner
    assert site.workers[0].process.poll() is None
    assert [entry["object"] for node in cluster.nodes for entry in node.client.acl_log()] == []


def test_the_gateway_and_the_commands_work(site):
    token, port = site.cli("token", "create", "shop", "--scope", "submit").stdout.strip(), free_port()
    site.worker(command=[*TOOLFLEET, "serve", "--port", str(port)])
    headers = {"authorization": f"Bearer {token}"}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False
    ) as http:
        batch = http.post("/v1/batches", json={"calls": [call("echo", value=5)]}).json()["id"]
        assert http.get(f"/v1/batches/{batch}?wait=50").json()["results"][0]["value"] == 5
    findings = {each["check"]: each for each in json.loads(site.cli("doctor", "--json").stdout)}
    assert findings["version"]["text"].endswith("in a Cluster") and findings["workers"]["level"] == "ok"


def test_celery_can_start_the_worker_and_hear_its_events(cluster, tmp_path):
    site = Site(cluster.nodes[0].url, tmp_path, "stock")
    (tmp_path / "app.py").write_text(
        "from tests.tools import echo\nfrom toolfleet import celery_app\napp = celery_app([echo])"
    )
    try:
        site.worker(command=[sys.executable, "-m", "celery", "-A", "app", "worker", "-E", "-l", "info"])
        app, heard = celery_app([], site.url, namespace="stock"), []
        with app.connection_for_read() as connection:
            events = app.events.Receiver(connection, handlers={"task-received": heard.append})
            for _ in events.itercapture(timeout=30, wakeup=True):
                if heard:
                    break
                assert site.fleet().run([call("echo")])[0].ok
        assert heard[0]["name"] == "tool.echo"
    finally:
        site.close()


def test_while_the_slot_moves_a_submit_says_so_and_stores_nothing(cluster, site):
    def midway():
        with pytest.raises(FleetUnavailable, match="slot is moving"):
            site.fleet(connect_timeout=1).submit([call("echo", value="early")], key="moved")

    cluster.move("shop", midway)
    assert site.fleet().run([call("echo", value="late")], key="moved")[0].value == "late"


def test_namespaces_spread_over_the_nodes(cluster):
    names = [f"tenant-{number}" for number in range(12)]
    for name in names:
        with Fleet(cluster.nodes[0].url, namespace=name) as fleet:
            fleet.submit([call("echo")]).cancel()
    assert all(node.client.keys("{tenant-*") for node in cluster.primaries)


def test_nodes_that_announce_addresses_may_share_a_certificate_for_the_urls_name(tmp_path, request):
    (certificate, tls), ports = self_signed(tmp_path, "DNS:localhost"), (free_port(), free_port())
    owner, other = (
        Node(tmp_path / str(port), "--tls-port", port, "--tls-cluster", "yes", *tls) for port in ports
    )
    request.addfinalizer(owner.kill), request.addfinalizer(other.kill)
    owner.cluster("ADDSLOTSRANGE", 0, SLOTS - 1)
    other.cluster("MEET", "127.0.0.1", ports[0], owner.bus_port)
    wait_until(lambda: all("cluster_state:ok" in node.cluster("INFO") for node in (owner, other)))

    url = f"rediss://localhost:{ports[1]}?ssl_ca_certs={certificate}"
    with Fleet(url) as fleet:
        fleet.submit([call("echo")]).cancel()
    assert celery_app([], url).backend.get_state("unknown") == "PENDING"
    assert owner.client.keys("{toolfleet}:*")
    with pytest.raises(FleetUnavailable, match="mismatch"):
        Fleet(url.replace("localhost", "127.0.0.1")).status()


def test_a_url_may_name_nodes_that_are_down_but_no_other_database(cluster):
    down = cluster.nodes[-1]
    down.kill()
    with Fleet(f"redis://127.0.0.1:{down.port},127.0.0.1:{cluster.nodes[0].port}", namespace="two") as fleet:
        assert fleet.status().workers == []
    with pytest.raises(FleetUnavailable, match="only database 0"):
        Fleet(f"redis://127.0.0.1:{cluster.nodes[0].port}/1").status()
