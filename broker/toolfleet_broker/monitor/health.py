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
    """Version, eviction, persistence and memory."""
    info = await ledger.server.info()
    if "maxmemory_policy" not in info:
        return [
            Finding(
                "redis", "warning", "INFO is refused or partial, so eviction and persistence are unchecked"
            )
        ]
    findings = [_version(info), _eviction(info["maxmemory_policy"]), await _persistence(ledger, info)]
    used, most = int(info["used_memory"]), int(info["maxmemory"])
    if most and used > 0.9 * most:
        advice = "submits are refused when it is full. Raise maxmemory or shorten TOOLFLEET_BATCH_RETENTION"
        findings.append(Finding("memory", "warning", f"{used / most:.0%} of maxmemory is used, and {advice}"))
    return findings


def _version(info: dict[str, str]) -> Finding:
    version = info["redis_version"]
    if int(version.split(".")[0]) < 7:
        return Finding("version", "problem", f"Redis {version} is too old. Upgrade to 7.0 or later")
    if info.get("cluster_enabled") == "1":
        return Finding("version", "problem", "Redis Cluster is not supported. Use one primary, with Sentinel")
    return Finding("version", "ok", f"Redis {version}")


def _eviction(policy: str) -> Finding:
    advice = "Set maxmemory-policy to noeviction"
    if policy.startswith("allkeys"):
        return Finding(
            "eviction", "problem", f"maxmemory-policy {policy} can drop unfinished batches. {advice}"
        )
    if policy != "noeviction":
        return Finding(
            "eviction", "warning", f"{policy} can drop finished batches and their keys early. {advice}"
        )
    return Finding("eviction", "ok", policy)


async def _persistence(ledger: Ledger, info: dict[str, str]) -> Finding:
    if info.get("aof_enabled") != "1":
        text = "a restart of Redis loses batches and approvals. Set appendonly yes and appendfsync always"
        return Finding("persistence", "warning", text)
    if (mode := await ledger.server.config("appendfsync")) is None:
        return Finding("persistence", "ok", "append-only; CONFIG is not allowed, so appendfsync is unchecked")
    if mode != "always":
        text = f"with appendfsync {mode}, a power cut can forget that a call ran. Set appendfsync always"
        return Finding("persistence", "warning", text)
    return Finding("persistence", "ok", "append-only, appendfsync always")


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
