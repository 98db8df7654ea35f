"""Checks that Redis and the fleet can keep the guarantees, and says what to change."""

from typing import Literal

import msgspec

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.greeting import ServerFacts
from toolfleet_broker.ledger.server import Memory
from toolfleet_broker.monitor.fleet_status import read_overview

_MAY_FORGET = "may lose accepted batches, and end waiting calls that may not repeat as lost"
_LEAST_MEMORY, _LEAST_RESULTS = 32 << 20, 64
"""Below either, the scripts or one result's copies may take Redis past 1.5 times its `maxmemory`."""


class Finding(msgspec.Struct):
    check: str
    level: Literal["ok", "warning", "problem"]
    text: str


async def check_redis(ledger: Ledger) -> list[Finding]:
    """What the server does not say of itself is unchecked. A problem stops a worker from starting."""
    info, facts = await ledger.server.info(), await ledger.server.facts()
    version = _version(info, ledger.address.clustered)
    if version.level == "problem":
        return [version]  # It can't run the scripts that the other checks need.
    return [
        version,
        _eviction(info.get("maxmemory_policy")),
        _memory(await ledger.server.memory(), ledger.settings.max_result_bytes),
        _repeats(facts),
        _persistence(facts, is_known="aof_enabled" in info),
        _failover(facts, ledger.address.clustered or ledger.address.url.sentinel),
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


def _memory(memory: Memory, max_result_bytes: int) -> Finding:
    if not memory.most:
        return Finding("memory", "ok", "Redis gives no maxmemory, so only its host bounds it")
    if memory.is_full:
        return Finding("memory", "warning", memory.explain())
    if memory.most < (least := max(_LEAST_MEMORY, _LEAST_RESULTS * max_result_bytes)):
        text = f"large results could take Redis far past its maxmemory. Raise that to {least >> 20} MiB"
        return Finding("memory", "warning", text)
    used = f"{memory.used / memory.most:.0%} of maxmemory is used"
    if memory.used > 0.9 * memory.most:
        advice = "submits are refused when it is full. Raise maxmemory or shorten TOOLFLEET_BATCH_RETENTION"
        return Finding("memory", "warning", f"{used}, and {advice}")
    return Finding("memory", "ok", used)


def _repeats(facts: ServerFacts) -> Finding:
    if facts.run_id:
        return Finding("repeats", "ok", "a call that may not repeat never does, whatever Redis forgets")
    text = (
        "INFO gives no run_id, so only running workers can notice that Redis has forgotten writes. "
        "If it does while none runs, a call can run twice. Allow INFO"
    )
    return Finding("repeats", "warning", text)


def _persistence(facts: ServerFacts, is_known: bool) -> Finding:
    if facts.fsync == "always":
        return Finding("persistence", "ok", "append-only, appendfsync always: a crash loses nothing")
    if not is_known:
        cause, advice = "persistence is unchecked, as INFO does not give it", "Check it with the provider"
    elif not facts.has_log:
        cause, advice = "Redis keeps no log", "Set appendonly yes and appendfsync always"
    elif facts.fsync is None:
        cause, advice = "appendfsync is unchecked, as CONFIG is refused", "Allow CONFIG GET"
    else:
        cause, advice = f"appendfsync is {facts.fsync}", "Set appendfsync always"
    return Finding("persistence", "warning", f"{cause}, so a crash {_MAY_FORGET}. {advice}")


def _failover(facts: ServerFacts, is_expected: bool) -> Finding:
    if facts.replicas and facts.can_wait:
        text = "submits, decisions and starts that may not repeat wait for its replicas, so none is forgotten"
        return Finding("failover", "ok", text)
    if not facts.can_wait and (facts.replicas or is_expected):
        return Finding("failover", "warning", f"WAIT or INFO is refused, so a failover {_MAY_FORGET}")
    if is_expected:
        return Finding("failover", "warning", "the primary has no replica that answers. Add one")
    return Finding("failover", "ok", "no replica is seen, so the fleet stops while this server is down")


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
    return findings + await _misaddressed(ledger)


async def _misaddressed(ledger: Ledger) -> list[Finding]:
    """Celery's messages in a queue of this fleet's name, but in another database or under a prefix."""
    if ledger.address.clustered:
        return []
    taken = {(source.db, source.key) for source in await ledger.messages.app_sources()}
    advice = (
        "which is not this fleet's queue. If they are meant for it, give their app the fleet's database and "
        "no global_keyprefix, or start the workers with TOOLFLEET_CELERY_APPS=module:app"
    )
    return [
        Finding("celery", "warning", f"messages ({waiting}) wait in {key!r} of database {db}, {advice}")
        for db, key, waiting in await ledger.messages.clues.bound_queues()
        if waiting and (db, key) not in taken
    ]
