"""Checks that Redis and the fleet can keep the guarantees, and says what to change."""

from typing import Literal

import msgspec

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.monitor.fleet_status import read_overview


class Finding(msgspec.Struct):
    check: str
    level: Literal["ok", "warning", "problem"]
    text: str


async def check_redis(ledger: Ledger) -> list[Finding]:
    """What the server does not say of itself is unchecked. A problem stops a worker from starting."""
    info = await ledger.server.info()
    return [
        _version(info, ledger.address.clustered),
        _eviction(info.get("maxmemory_policy")),
        await _persistence(ledger, info),
        *_memory(info),
    ]


def _version(info: dict[str, str], clustered: bool) -> Finding:
    version = info.get("redis_version")
    if version and int(version.split(".")[0]) < 7:
        return Finding("version", "problem", f"Redis {version} is too old. Upgrade to 7.0 or later")
    name = f"Redis {version}" if version else "INFO gives no version"
    if valkey := info.get("valkey_version"):
        name = f"Valkey {valkey}"
    return Finding("version", "ok", f"{name}, in a Cluster" if clustered else name)


def _eviction(policy: str | None) -> Finding:
    if policy is None:
        text = "maxmemory-policy is unchecked, as INFO does not give it. Make sure that it is not allkeys-*"
        return Finding("eviction", "warning", text)
    if policy.startswith("allkeys"):
        text = f"maxmemory-policy {policy} can drop unfinished batches. Set maxmemory-policy to noeviction"
        return Finding("eviction", "problem", text)
    if policy != "noeviction":
        return Finding("eviction", "ok", f"{policy} can drop the results of Celery tasks early, but no batch")
    return Finding("eviction", "ok", policy)


async def _persistence(ledger: Ledger, info: dict[str, str]) -> Finding:
    if "aof_enabled" not in info:
        text = "persistence is unchecked, as INFO does not give it. Without it, a restart loses batches"
        return Finding("persistence", "warning", text)
    if info["aof_enabled"] != "1":
        text = "a restart of Redis loses batches and approvals. Set appendonly yes and appendfsync always"
        return Finding("persistence", "warning", text)
    if (mode := await ledger.server.config("appendfsync")) is None:
        return Finding("persistence", "ok", "append-only; CONFIG is not allowed, so appendfsync is unchecked")
    if mode != "always":
        text = f"with appendfsync {mode}, a power cut can forget that a call ran. Set appendfsync always"
        return Finding("persistence", "warning", text)
    return Finding("persistence", "ok", "append-only, appendfsync always")


def _memory(info: dict[str, str]) -> list[Finding]:
    used, most = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if not most or used <= 0.9 * most:
        return []
    advice = "submits are refused when it is full. Raise maxmemory or shorten TOOLFLEET_BATCH_RETENTION"
    return [Finding("memory", "warning", f"{used / most:.0%} of maxmemory is used, and {advice}")]


async def check_fleet(ledger: Ledger) -> list[Finding]:
    """Live workers, and calls that none of them serves."""
    fleet = await read_overview(ledger)
    findings = [Finding("workers", "ok", f"{len(fleet.workers)} running")]
    if not fleet.workers:
        findings = [Finding("workers", "problem", "none is running. Start one with `toolfleet worker`")]
    for queue in fleet.queues:
        if queue.unserved:
            text = f"calls to {', '.join(queue.unserved[:10])} wait, and no worker has those tools"
            findings.append(Finding("queues", "problem", f"{text}. Start one that does"))
        elif not queue.workers:
            text = f"no worker serves {queue.name!r}. Start one with --queue {queue.name}"
            findings.append(Finding("queues", "warning", text))
    return findings
