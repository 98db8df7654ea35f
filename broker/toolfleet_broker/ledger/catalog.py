"""The advertised tools' names and schemas."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec

from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record, Texts

_PAGE = 100


class _Schemas(Record):
    schemas: Texts


class _Tools(Record):
    tools: Sequence[str] = ()


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def advertise(self, schemas: Mapping[str, bytes]) -> None:
        """Store each tool's schema, given as JSON."""
        named = list(schemas.items())
        for start in range(0, len(named), _PAGE):
            page = Texts(list(chain.from_iterable(named[start : start + _PAGE])))
            await self._store.run("catalog/advertise", _Schemas(page), Nothing)

    async def names(self) -> set[str]:
        return set((await self._store.run("catalog/names", Nothing(), _Tools)).tools)

    async def schemas(self, tools: Sequence[str]) -> dict[str, dict[str, Any]]:
        """What `Tool.schema()` gave, for those of the tools that were advertised."""
        found: dict[str, dict[str, Any]] = {}
        for start in range(0, len(tools), 10 * _PAGE):
            page = tools[start : start + 10 * _PAGE]
            reply = await self._store.run("catalog/schemas", _Tools(page), _Schemas)
            stored = zip(page, reply.schemas.items, strict=True)
            found |= {name: msgspec.json.decode(schema) for name, schema in stored if schema}
        return found

    async def forget(self, tool: str) -> None:
        await self._store.run("catalog/forget", _Tools([tool]), Nothing)
