"""Reads what a server says of itself. Managed services and ACLs may refuse any of it."""

from typing import NamedTuple

from redis import exceptions

from toolfleet_broker.redis.connection import Ask

_REFUSED = (exceptions.ResponseError, exceptions.NoPermissionError)


class Usage(NamedTuple):
    """Of memory, in bytes. `most` is `maxmemory`, and 0 where there is none or the server won't say."""

    used: int
    most: int


async def read_info(ask: Ask, *sections: str) -> dict[str, str]:
    """INFO's fields, or none if it is refused."""
    try:
        text = (await ask("INFO", *sections)).decode()
    except _REFUSED:
        return {}
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


async def read_usage(ask: Ask) -> Usage:
    info = await read_info(ask, "memory")
    return Usage(int(info.get("used_memory", 0)), int(info.get("maxmemory", 0)))


async def read_config(ask: Ask, name: str) -> str | None:
    try:
        _, value = await ask("CONFIG", "GET", name) or (name, None)
    except _REFUSED:
        return None
    return None if value is None else str(value, "utf-8")
