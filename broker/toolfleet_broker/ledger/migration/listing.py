"""Lists the batches that format 1 stored, so that search finds them and an erasure reaches them."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from toolfleet_broker.ledger.labels import label, refusal_pages
from toolfleet_broker.ledger.migration.migrator import Command, Migrator
from toolfleet_broker.ledger.records import CallHead, Options
from toolfleet_broker.ledger.results import read_chunks
from toolfleet_registry.providers.schemas import stand_ins

_FIELDS = ("heads", "tools", "options", "created", "turn", "calls", "settled", "chunks", "bytes")
_BATCHES_A_READ = 20
_MOST_BYTES = 1 << 20

Stored = Mapping[str, Any]


async def list_batches(redis: Migrator, keys: list[str]) -> None:
    """`keys` are of batches whose other fields are in format 2. One that has `tools` is done."""
    if not keys:
        return
    own_names = stand_ins([name.decode() for name in await redis.one("HKEYS", redis.key("catalog"))])
    for first in range(0, len(keys), _BATCHES_A_READ):
        page = keys[first : first + _BATCHES_A_READ]
        replies = await redis.run([("HMGET", key, *_FIELDS) for key in page])
        stored = {
            key: dict(zip(_FIELDS, values, strict=True)) for key, values in zip(page, replies, strict=True)
        }
        batches = {key: batch for key, batch in stored.items() if batch["heads"] and not batch["tools"]}
        failed = await _find_failures(redis, batches)
        await redis.run_in_pages(
            [
                each
                for key, batch in batches.items()
                for each in _list(redis, key, batch, failed[key], own_names)
            ]
        )


async def _find_failures(
    redis: Migrator, batches: Mapping[str, Stored]
) -> dict[str, dict[tuple[str, int], list[int]]]:
    """For each batch, the calls that did not end `ok`, by their status and the number of their chunk."""
    failed: dict[str, dict[tuple[str, int], list[int]]] = {key: {} for key in batches}
    for chunks in _pages_of_chunks(batches):
        texts = await redis.run_in_pages([("HGET", key, f"results:{number}") for key, number in chunks])
        for (key, number), text in zip(chunks, texts, strict=True):
            for result in read_chunks([text]):
                if result.status != "ok":
                    failed[key].setdefault((result.status, number), []).append(result.index)
    return failed


def _pages_of_chunks(batches: Mapping[str, Stored]) -> Iterator[list[tuple[str, int]]]:
    page, size = list[tuple[str, int]](), 0.0
    for key, batch in batches.items():
        chunks = int(batch["chunks"] or 0)
        for number in range(1, chunks + 1):
            page.append((key, number))
            if (size := size + int(batch["bytes"] or 0) / chunks) >= _MOST_BYTES:
                yield page
                page, size = [], 0
    yield page


def _list(
    redis: Migrator,
    key: str,
    batch: Stored,
    failed: Mapping[tuple[str, int], list[int]],
    own_names: Mapping[str, str],
) -> Iterator[Command]:
    """Each of these is safe to repeat. scripts/lib/listings.lua does the same for a new batch."""
    id, heads = key.rpartition(":")[2], msgspec.json.decode(batch["heads"], type=list[CallHead])
    invalid = {index for (status, _), indexes in failed.items() if status == "invalid" for index in indexes}
    tools = [own_names.get(head.name, head.name) for head in heads]
    labels, fields = label(tools, invalid, msgspec.json.decode(batch["options"], type=Options))
    if not labels.tools:
        return
    names = ["all", *(f"tool:{tool}" for tool in labels.tools)]
    names += [f"identity:{labels.identity}"] if labels.identity else []
    names += [f"session:{labels.session}"] if labels.session else []
    names += ["unfinished"] if batch["settled"] != batch["calls"] else []
    place = int(batch["created"]) * 1000 + int(batch["turn"]) % 1000
    yield from (("ZADD", redis.key(f"listing:{name}"), place, id) for name in names)
    if failed:
        # The scripts keep these as they do a new batch's refused calls, and within the same bounds.
        pages = refusal_pages(failed, is_old=True)
        yield from (("HSET", key, *pages[first : first + 2]) for first in range(0, len(pages), 2))
        yield ("ZADD", redis.key("timers"), batch["created"], f"refusals {id}")
    yield ("HSET", key, *fields)
