"""Gives format 1's approvals their facets, and makes each decision a vote."""

from typing import Any

import msgspec

from toolfleet_broker.ledger.approval_facets import Facets
from toolfleet_broker.ledger.approval_records import Remarks, StoredVote, read_request
from toolfleet_broker.ledger.labels import name_digest
from toolfleet_broker.ledger.migration.migrator import Command, Migrator
from toolfleet_broker.ledger.records import encode
from toolfleet_registry.tools.verdicts import ApprovalTerms

_FIELDS = (
    "lane",
    "keep",
    "status",
    "batch",
    "order",
    "closed",
    "decided",
    "by",
    "reason",
    "request",
    "arguments",
    "edited",
)
_AT_ONCE = 40
_MOST_BYTES = 1 << 20


async def convert_approvals(redis: Migrator, keys: list[str]) -> None:
    """Each is converted in one step, which removes `lane`, by which one of format 1 is known."""
    sizes = await redis.run_in_pages([("HSTRLEN", key, "arguments") for key in keys])
    page, page_bytes = list[str](), 0
    for key, size in zip(keys, sizes, strict=True):
        page.append(key)
        page_bytes += size
        if len(page) == _AT_ONCE or page_bytes >= _MOST_BYTES:
            await _convert(redis, page)
            page, page_bytes = [], 0
    await _convert(redis, page)


async def _convert(redis: Migrator, keys: list[str]) -> None:
    replies = await redis.run([("HMGET", key, *_FIELDS) for key in keys])
    read = {key: dict(zip(_FIELDS, values, strict=True)) for key, values in zip(keys, replies, strict=True)}
    old = {key: fields for key, fields in read.items() if fields["lane"]}
    owners = await redis.run(
        [("HGET", redis.key(f"batch:{each['batch'].decode()}"), "owner") for each in old.values()]
    )
    commands: list[Command] = []
    for (key, fields), owner in zip(old.items(), owners, strict=True):
        commands += _commands(redis, key, fields, owner)
    await redis.run(commands)


def _commands(redis: Migrator, key: str, old: dict[str, Any], owner: bytes | None) -> list[Command]:
    tool, status, by = old["lane"][1:].decode(), old["status"].decode(), (old["by"] or b"").decode()
    arguments = msgspec.json.decode(old["edited"] or old["arguments"])
    facets = Facets.of(tool, read_request(old["request"]), arguments, ApprovalTerms())
    fields: list[str | bytes] = ["tool", tool, "retention", old["keep"], "facets", encode(facets)]
    found_by = msgspec.to_builtins(facets) | {"batch": old["batch"].decode()}
    if owner:
        fields += ("owner", owner)
        found_by["owner"] = owner.decode()
    if status != "pending":
        found_by["status"] = status
    if status in ("approved", "denied") and by:
        found_by["by"] = name_digest(by)
        vote = StoredVote(
            "", "approve" if status == "approved" else "deny", by, at=int(old["decided"]), who=found_by["by"]
        )
        remarks = Remarks((old["reason"] or b"").decode(), arguments=arguments if old["edited"] else None)
        fields += (
            "votes",
            encode([vote]),
            "vote:1",
            encode(remarks),
            "revision",
            "1" if old["edited"] else "0",
        )
    listing, cursor = ("pending", old["order"]) if status == "pending" else ("history", old["closed"])
    id = key.rpartition(":")[2]
    return [
        ("HSET", key, *fields),
        ("HDEL", key, "lane", "keep"),
        ("SADD", redis.key("approval-audiences"), facets.roles),
        *(("ZADD", redis.key(f"{listing}:{kind}={value}"), cursor, id) for kind, value in found_by.items()),
    ]
