"""What `toolfleet doctor` finds, and what it says to change."""

import json

import pytest

from tests.processes import RedisServer, wait_until
from tests.tools import call
from toolfleet import AsyncFleet
from toolfleet_broker.monitor.health import _version, check_redis

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
SPLIT = """
from tests.tools import add, echo
from toolfleet import Registry, tool

registry = Registry([echo, tool(add, queue="gpu")])
"""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), {}),
        (("--appendonly", "no"), {"persistence": ("warning", "Set appendonly yes")}),
        (("--appendfsync", "everysec"), {"persistence": ("warning", "Set appendfsync always")}),
        (("--maxmemory-policy", "allkeys-random"), {"eviction": ("problem", "to noeviction")}),
        (("--maxmemory-policy", "volatile-lru"), {}),
        (("--maxmemory", "1"), {"memory": ("warning", "raise maxmemory")}),
        (("--maxmemory", "32mb"), {"memory": ("warning", "Raise that to 64 MiB")}),
        (("--maxmemory", "64mb"), {}),
        (("--rename-command", "CONFIG", ""), {"persistence": ("warning", "Allow CONFIG GET")}),
        (
            ("--rename-command", "INFO", ""),
            dict.fromkeys(("eviction", "persistence"), ("warning", "unchecked"))
            | {"repeats": ("warning", "Allow INFO")},
        ),
    ],
    ids=[
        "sound",
        "no log",
        "everysec",
        "allkeys",
        "volatile",
        "full",
        "tiny",
        "small",
        "no CONFIG",
        "no INFO",
    ],
)
async def test_each_weakness_of_redis_is_found_with_its_remedy(tmp_path, options, expected):
    server = RedisServer(tmp_path / "redis", *DURABLE, *options)
    try:
        async with AsyncFleet(server.url) as fleet:
            found = {each.check: each for each in await check_redis(fleet.ledger) if each.level != "ok"}
    finally:
        server.kill()
    assert found.keys() == expected.keys()
    for check, (level, advice) in expected.items():
        assert found[check].level == level and advice in found[check].text


@pytest.mark.parametrize(
    ("options", "level", "text"),
    [((), "ok", "wait for its replicas"), (("--rename-command", "WAIT", ""), "warning", "may lose accepted")],
)
async def test_a_failover_is_safe_only_where_replicas_can_be_waited_for(
    tmp_path, request, options, level, text
):
    primary = RedisServer(tmp_path / "primary", "--repl-diskless-sync-delay", 0, *options)
    request.addfinalizer(primary.kill)
    request.addfinalizer(RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", primary.port).kill)
    wait_until(lambda: primary.client.info().get("slave0", {}).get("state") == "online")
    async with AsyncFleet(primary.url) as fleet:
        (finding,) = [each for each in await check_redis(fleet.ledger) if each.check == "failover"]
    assert finding.level == level and text in finding.text


def test_an_old_redis_is_a_problem():
    finding = _version({"redis_version": "6.2.14"}, clustered=False)
    assert finding.level == "problem" and "Upgrade to 7.0" in finding.text


def test_the_doctor_names_a_queue_with_no_worker_and_the_calls_that_wait_on_it(site):
    def findings():
        doctor = site.cli("doctor", "--json")
        found = {each["check"]: (each["level"], each["text"]) for each in json.loads(doctor.stdout)}
        return doctor.returncode, found["workers"][0], *found["queues"]

    (site.folder / "split.py").write_text(SPLIT)
    site.worker("split:registry", "--queue", "default")
    assert findings() == (0, "ok", "warning", "no worker serves 'gpu'. Start one with --queue gpu")
    batch = site.fleet().submit([call("add", a=1, b=2)])
    code, _, level, text = findings()
    assert (code, level) == (1, "problem") and "calls to add wait" in text
    batch.cancel()
