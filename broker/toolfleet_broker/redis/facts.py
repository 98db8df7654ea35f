"""Reads what a server says of itself. Managed services and ACLs may refuse any of it."""

from redis import exceptions

from toolfleet_broker.redis.connection import Ask

_REFUSED = (exceptions.ResponseError, exceptions.NoPermissionError)


async def read_info(ask: Ask, *sections: str) -> dict[str, str]:
    """INFO's fields, or none if it is refused."""
    try:
        text = (await ask("INFO", *sections)).decode()
    except _REFUSED:
        return {}
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


async def read_config(ask: Ask, name: str) -> str | None:
    try:
        _, value = await ask("CONFIG", "GET", name) or (name, None)
    except _REFUSED:
        return None
    return None if value is None else str(value, "utf-8")
