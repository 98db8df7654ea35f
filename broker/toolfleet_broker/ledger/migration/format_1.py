"""Turns format 1's keys into format 2's. Each step removes what it has converted, so none is done twice."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from toolfleet_broker.ledger.migration import format_1_batches as batches
from toolfleet_broker.ledger.migration.format_1_approvals import convert_approvals
from toolfleet_broker.ledger.migration.listing import list_batches
from toolfleet_broker.ledger.migration.migrator import Command, Migrator
from toolfleet_broker.ledger.records import encode

_PAGE = 200
_OLD_TIMERS = "timers-of-format-1"
# What described the old workers and consumers' last requests, or is counted anew.
_DROPPED = re.compile(r"workers|dead|groups|busy|depth|(worker|notices|group|open|given):.*", re.DOTALL)
_OLD_BUCKET = re.compile(r"starts:(\*|[0-9a-f]{32}) (.*)", re.DOTALL)
_TIMER_KINDS = {"expire": "approval", "alive": "keepalive"}


class _CatalogEntry(msgspec.Struct):
    retries: int | None = None
    idempotent: bool = False


class FromFormat1:
    def __init__(self, redis: Migrator) -> None:
        self._redis, self._key = redis, redis.key

    async def has_live_workers(self) -> bool:
        seconds, _ = await self._redis.one("TIME")
        return bool(await self._redis.one("ZCOUNT", self._key("workers"), int(seconds) * 1000, "+inf"))

    async def first_commands(self) -> list[Command]:
        """They clear the keys that both formats use for different things."""
        timers = self._key("timers")
        has_timers, queues = await self._redis.run([("EXISTS", timers), ("HKEYS", self._key("groups"))])
        commands: list[Command] = [("DEL", self._key("ready"), *queues)]
        return [*commands, ("RENAME", timers, self._key(_OLD_TIMERS))] if has_timers else commands

    async def convert(self, keys: list[str]) -> None:
        """`keys` may be of either format."""
        names = [key.removeprefix(self._key("")) for key in keys]
        batch_keys = [self._key(name) for name in names if name.startswith("batch:")]
        await self._convert_batches(batch_keys)
        await list_batches(self._redis, batch_keys)
        approvals = [self._key(name) for name in names if name.startswith("approval:")]
        await convert_approvals(self._redis, approvals)
        for name in names:
            kind, _, subject = name.partition(":")
            if name == _OLD_TIMERS:
                await self._convert_timers()
            elif kind in ("lane", "throttled"):
                await self._convert_entries(self._key(name), kind, subject)
            elif kind == "held":
                await self._convert_claims(subject)
            elif bucket := _OLD_BUCKET.fullmatch(name):
                renamed = self._key(f"starts:{bucket[1]}:{bucket[2]}")
                await self._redis.run([("COPY", self._key(name), renamed), ("DEL", self._key(name))])
            elif _DROPPED.fullmatch(name):
                await self._redis.one("UNLINK", self._key(name))

    async def _read(self, keys: list[str], *fields: str) -> dict[str, dict[str, Any]]:
        """These fields of each hash that has the first of them."""
        replies = await self._redis.run_in_pages([("HMGET", key, *fields) for key in keys])
        return {
            key: {field: value and value.decode() for field, value in zip(fields, values, strict=True)}
            for key, values in zip(keys, replies, strict=True)
            if values[0] is not None
        }

    async def _convert_batches(self, keys: list[str]) -> None:
        redis = self._redis
        old = await self._read(
            keys, "n", "created", "turn", "lanes", "owner", "done", "settled", "alias", "key"
        )
        listed = await redis.run_in_pages([("HKEYS", key) for key in old])
        fields = {key: [field.decode() for field in names] for key, names in zip(old, listed, strict=True)}
        expiries = await redis.run_in_pages([("PEXPIRETIME", key) for key in old])
        commands = [command for key in old for command in batches.rename_fields(key, fields[key])]
        rewritten = [(key, field) for key in old for field in fields[key] if batches.is_rewritten(field)]
        values = await redis.run_in_pages([("HGET", key, field) for key, field in rewritten])
        for (key, field), value in zip(rewritten, values, strict=True):
            commands += (
                batches.rewrite_field(key, field, value.decode(), old[key]["created"]) if value else ()
            )
        await redis.run_in_pages(commands)
        last = [
            self._finish_batch(key, old[key], expires) for key, expires in zip(old, expiries, strict=True)
        ]
        await redis.run([command for commands in last for command in commands])

    def _finish_batch(self, key: str, old: dict[str, Any], expires: int) -> list[Command]:
        """The one step that must not be repeated. It removes `n`, by which a batch of format 1 is known."""
        lanes = [batches.lane_name(lane) for lane in (old["lanes"] or "").split("\n") if lane]
        commands: list[Command] = [
            ("HSET", key, "calls", old["n"], "lanes", encode(lanes), "turn", int(old["turn"] or 0)),
            ("HDEL", key, "n"),
        ]
        unsettled = int(old["n"]) - int(old["done"] or old["settled"] or 0)
        if old["owner"] and unsettled:
            commands.append(("HINCRBY", self._key("owners"), old["owner"], unsettled))
        if digest := old["alias"] or old["key"]:
            # Format 1 did not note whether a call that may not repeat had begun.
            commands += [("PERSIST", self._key(f"key:{digest}")), ("HSET", key, "began", 1)]
        if expires != -1:
            commands += [("HSET", key, "expires", expires), ("PERSIST", key)]
            commands.append(("ZADD", self._key("expiries"), expires, f"batch {key.rpartition(':')[2]}"))
        return commands

    async def _convert_timers(self) -> None:
        old = self._key(_OLD_TIMERS)
        while flat := await self._redis.one("ZRANGE", old, 0, _PAGE - 1, "WITHSCORES"):
            commands: list[Command] = [("ZREM", old, *flat[::2])]
            for name, at in zip(flat[::2], flat[1::2], strict=True):
                kind, subject = name.decode().split(" ", 1)
                if kind == "forget":
                    commands.append(("ZADD", self._key("expiries"), at, f"approval {subject}"))
                elif kind != "unthrottle":
                    timer = f"{_TIMER_KINDS.get(kind, kind)} {subject.replace(' ', ':')}"
                    commands.append(("ZADD", self._key("timers"), at, timer))
            await self._redis.run(commands)

    async def _convert_entries(self, key: str, kind: str, subject: str) -> None:
        """Format 1 scored every entry 0. Throttled ones go back to their lanes."""
        while entries := await self._redis.one("ZRANGEBYSCORE", key, 0, 0, "LIMIT", 0, _PAGE):
            commands: list[Command] = [("ZREM", key, *entries)]
            for text in map(bytes.decode, entries):
                lane = subject
                if kind == "throttled":  # Its key ends with the tool, and the entry with the lane's letter.
                    text, letter = text.rsplit(" ", 1)
                    lane = letter + subject.partition(" ")[2]
                commands += self._queue(batches.lane_name(lane), *batches.read_entry(text))
            await self._redis.run(commands)

    def _queue(self, lane: str, turn: int, entry: dict[str, Any]) -> Sequence[Command]:
        commands: list[Command] = [
            ("ZADD", self._key(f"lane:{lane}"), turn, encode(entry)),
            ("ZADD", self._key("ready"), "LT", turn, lane),
            ("HINCRBY", self._key("depths"), lane, entry["left"]),
            ("HINCRBY", self._key("depths"), "total", entry["left"]),
        ]
        if lane.startswith("suspect:"):
            commands.append(("HINCRBY", self._key("suspects"), lane.removeprefix("suspect:"), entry["left"]))
        return commands

    async def _convert_claims(self, worker: str) -> None:
        """The calls of a worker that was killed become those of a retired runner, for the next to recover."""
        held = self._key(f"held:{worker}")
        while flat := await self._redis.one("HRANDFIELD", held, _PAGE, "WITHVALUES"):
            commands: list[Command] = [("HDEL", held, *flat[::2]), ("ZADD", self._key("retired"), 0, worker)]
            for call, hold in zip(flat[::2], flat[1::2], strict=True):
                batch, index = call.decode().split(" ")
                claim = await self._read_claim(worker, batch, index, hold.decode())
                commands.append(("HSET", self._key(f"claims:{worker}"), f"{batch}:{index}", encode(claim)))
            await self._redis.run(commands)

    async def _read_claim(self, worker: str, batch: str, index: str, hold: str) -> dict[str, object]:
        exchange, lane, _ = hold.split("\t", 2)
        (old_state, state, created), listed = await self._redis.run(
            [
                ("HMGET", self._key(f"batch:{batch}"), f"s{index}", f"state:{index}", "created"),
                ("HGET", self._key("catalog"), lane[1:]),
            ]
        )
        since = (created or b"0").decode()
        known = (
            batches.read_state(old_state.decode(), since)
            if old_state
            else msgspec.json.decode(state or b"{}")
        )
        tool = msgspec.json.decode(listed or b"{}", type=_CatalogEntry)
        return {
            "state": "claimed" if known.get("state") == "claimed" else "running",
            "runner": worker,
            "exchange": int(exchange),
            "since": since,
            "lane": batches.lane_name(lane),
            "idempotent": tool.idempotent or lane[0] in "pe",
            "retries": tool.retries or 0,
        }
