"""Passwords, ACL users and TLS, on every kind of connection that a fleet makes."""

import re
from urllib.parse import quote

import celery
import pytest
import redis

from tests.broker.redis.servers import TLSServer
from tests.chaos.checker import read_bodies
from tests.chaos.rig import Rig
from tests.data import ROOT
from tests.processes import RedisServer
from toolfleet import FleetUnavailable

PASSWORD = "p@ss/word#1"


def use_everything(rig):
    """Batches, approvals, recovery, a stock chord and Celery's remote control."""
    leaving = rig.worker(grace=0, runners=1)
    held = rig.hold("again", then=True)
    worker = rig.worker()
    rig.harmed.add(leaving.pid)  # With no grace, its call is cut off and runs again.
    assert leaving.stop() == 0
    rig.release()
    rig.load.start()
    big = rig.load.send(
        [rig.load.call("gated", amount=amount) for amount in range(0, 1500, 5)], cancel_after=0.5
    )
    header = [rig.fleet.signature(rig.load.call("once")) for _ in range(2)]
    assert header[0].clone().delay().get(timeout=30)["status"] == "ok"
    celery.chord(header, header[0].app.signature("body"), app=header[0].app).delay()
    rig.until(lambda: read_bodies(rig.redis.client, "celery"), "the chord's body")
    assert rig.statuses(held) == ["ok"]
    rig.statuses(big)
    assert rig.fleet.batch(big.id).status().done
    assert len(rig.fleet.status().workers) == 1
    assert rig.fleet.tools()
    rig.check()
    assert PASSWORD not in worker.log
    assert quote(PASSWORD, safe="") not in worker.log


def test_tls_and_a_password_work_and_a_wrong_password_or_certificate_is_refused(tmp_path):
    server = TLSServer(tmp_path / "redis", "--requirepass", PASSWORD)
    server.client = redis.Redis("127.0.0.1", server.port, password=PASSWORD, decode_responses=True)
    url = f"rediss://:{quote(PASSWORD, safe='')}@127.0.0.1:{server.tls_port}/0"
    with Rig(tmp_path, redis=server, url=f"{url}?ssl_ca_certs={server.certificate}") as rig:
        use_everything(rig)
        with pytest.raises(FleetUnavailable, match="refused this user or password"):
            rig.site.fleet(url=rig.site.url.replace("%2Fword", "%2Fwrong")).status()
        with pytest.raises(FleetUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            rig.site.fleet(url=url, connect_timeout=1).status()


def test_the_documented_acl_rule_is_enough(tmp_path):
    (rule,) = re.findall(r"ACL SETUSER toolfleet on >PASSWORD(.*?)```", docs(), re.DOTALL)
    server = RedisServer(tmp_path / "redis", "--maxmemory-policy", "volatile-lru")
    url = f"redis://toolfleet:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/0"
    with Rig(tmp_path, redis=server, url=url, namespace="toolfleet") as rig:
        server.client.execute_command("ACL", "SETUSER", "toolfleet", "on", f">{PASSWORD}", *rule.split())
        try:
            use_everything(rig)
            rig.until(lambda: server.client.pubsub_channels("__redis__:*"), "the watch on chords")
        finally:
            assert [(each["reason"], each["object"]) for each in server.client.acl_log(100)] == []


def docs():
    return (ROOT / "docs" / "guarantees.md").read_text()
