"""URLs as users have them, and one line that names the cause of each failure to connect."""

import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.broker.redis.servers import Sentinel, TLSServer
from tests.processes import TOOLFLEET, wait_until
from toolfleet import Fleet, FleetUnavailable

CALL = [{"name": "echo", "arguments": {}}]


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    server = TLSServer(tmp_path_factory.mktemp("tls"))
    yield server
    server.kill()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def assert_works(url):
    with Fleet(url) as fleet:
        batch = fleet.submit(CALL)
        batch.cancel()
        assert batch.wait(30)[0].status == "cancelled"


def failure(url, timeout=1):
    with Fleet(url, connect_timeout=timeout) as fleet, pytest.raises(FleetUnavailable) as raised:
        fleet.submit(CALL)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("scheme", ["rediss", "valkeys"])
def test_a_tls_url_written_for_celery_works(tls, scheme):
    options = f"ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={tls.certificate}"
    assert_works(f"{scheme}://127.0.0.1:{tls.tls_port}/0?{options}")


def test_a_certificate_goes_unchecked_only_on_request(tls):
    assert_works(f"rediss://127.0.0.1:{tls.tls_port}/0?ssl_cert_reqs=CERT_NONE")
    unknown = failure(f"rediss://127.0.0.1:{tls.tls_port}/0", timeout=30)
    assert "certificate that can't be trusted" in unknown and "Start it" not in unknown
    assert "mismatch" in failure(f"rediss://localhost:{tls.tls_port}/0?ssl_ca_certs={tls.certificate}", 30)


def test_a_port_with_the_other_of_tls_and_plain_text_is_named(tls):
    assert "needs TLS" in failure(f"redis://127.0.0.1:{tls.tls_port}/0", timeout=0.3)
    assert "TLS" in failure(f"rediss://127.0.0.1:{tls.port}/0", timeout=0.3)


def test_a_server_that_answered_before_is_not_suspected_of_that(start):
    server = start()
    with Fleet(server.url, connect_timeout=1) as fleet:
        fleet.status()
        server.client.client_pause(10_000)
        with pytest.raises(FleetUnavailable, match=r"no answer in time$"):
            fleet.status()


def test_a_valkey_url_works(tls):
    assert_works(f"valkey://127.0.0.1:{tls.port}/1")


def test_sentinels_listed_as_celery_lists_them_work(start, closed_port):
    primary = start()
    sentinel = start(f"sentinel monitor main 127.0.0.1 {primary.port} 1", kind=Sentinel)
    url = f"sentinel://127.0.0.1:{closed_port};sentinel://127.0.0.1:{sentinel.port}"
    assert_works(url)
    assert primary.client.dbsize() > 0

    assert "watch 'main'" in failure(f"{url}/mian")
    sentinel.client.sentinel_monitor("other", "127.0.0.1", closed_port, 1)
    assert "End the URL with /MASTER" in failure(url)
    assert_works(f"{url}/0?master_name=main")
    assert "write sentinel://" in failure(sentinel.url)
    assert "is not a Sentinel" in failure(f"sentinel://127.0.0.1:{primary.port}/main")


def test_a_replica_is_named_as_one(start):
    primary = start("--repl-diskless-sync-delay", 0)
    replica = start("--replicaof", "127.0.0.1", primary.port)
    wait_until(lambda: replica.client.info()["master_link_status"] == "up")
    assert failure(replica.url).endswith("it is a read-only replica. Use the primary's URL")


def test_a_database_that_is_not_there_is_named(tls):
    assert "no such database" in failure(f"redis://127.0.0.1:{tls.port}/99")


def test_two_hosts_that_are_no_cluster_are_refused(tls, closed_port):
    assert "is not a Cluster" in failure(f"redis://127.0.0.1:{tls.port},127.0.0.1:{closed_port}")


def test_only_a_server_that_is_not_there_gets_the_advice_to_start_it(closed_port, tmp_path, monkeypatch):
    for url in (f"redis://localhost:{closed_port}", f"unix://{tmp_path}/redis.sock"):
        assert "Start it" in failure(url, timeout=0.5)

    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert failure(f"redis://localhost:{closed_port}", timeout=0.5).endswith("Check the host's name")


def test_a_server_of_another_kind_is_named():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert "another protocol" in failure(f"redis://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


@pytest.mark.parametrize("command", [["status"], ["worker", "tests.tools:registry"]])
def test_a_command_says_so_in_one_line(site, tls, command):
    ran = site.cli(*command, url=f"rediss://:hunter2@127.0.0.1:{tls.tls_port}/0")
    # Celery warns of running as root.
    (line,) = [line for line in ran.stderr.splitlines() if "superuser" not in line]
    assert ran.returncode and "certificate that can't be trusted" in line and "hunter2" not in line


def test_a_deadline_fires_with_no_worker_whatever_health_checks_the_url_asks_for(site):
    fleet = site.fleet(url=f"{site.url}?health_check_interval=1&socket_timeout=0.1")
    assert fleet.submit(CALL, deadline=2.5).wait(30)[0].status == "cancelled"


def test_an_ascii_locale_gets_the_table_with_escapes(served):
    calls = json.dumps([{"name": "echo", "arguments": {"value": "café"}}])
    env = served.env() | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ran = subprocess.run([*TOOLFLEET, "run", "-"], input=calls.encode(), env=env, capture_output=True)
    assert ran.returncode == 0, ran.stderr
    assert rb"caf\xe9" in ran.stdout and b"echo" in ran.stdout
