"""Finds approvals: by their facets in Redis, and by their text here, a short stretch at a time."""

from collections.abc import AsyncGenerator, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from toolfleet_broker.ledger.approval_facets import read_roles, requester_facet
from toolfleet_broker.ledger.approval_records import read_paths, read_request
from toolfleet_broker.ledger.labels import name_digest
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record, Texts
from toolfleet_registry.tools.shown import Shown

Listing = Literal["pending", "history"]

_TEXTS_EACH = 5


@dataclass(frozen=True)
class View:
    """The approvals that somebody may see: those that `roles` may decide, and those of `owner`'s batches."""

    roles: Collection[str] | None = None
    owner: str | None = None
    name: str | None = None
    """With `roles`: they also see those that they must confirm as the requester, which needs no role."""

    def has_roles(self, groups: Sequence[Sequence[str]]) -> bool:
        held = self.roles
        return held is not None and all(any(role in held for role in group) for group in groups)

    def owns(self, owner: str | None) -> bool:
        return owner is not None and owner == self.owner


@dataclass(frozen=True)
class Filter:
    """An approval must match each part that is given. Times are in ms, and `before` is left out."""

    listing: Listing
    newest_first: bool = False
    tools: Sequence[str] = ()
    identity: str | None = None
    session_id: str | None = None
    batch_id: str | None = None
    text: str | None = None
    by: str | None = None
    status: str | None = None
    since: int | None = None
    before: int | None = None
    grants_permission: bool = False
    view: View | None = None


class Search(Record):
    listing: Listing
    clauses: list[list[str]] | None = None
    newest_first: bool = False
    since: int | None = None
    before: int | None = None
    with_texts: bool = False
    after: int | None = None
    most: int | None = None


class _Stretch(Record):
    total: int
    ids: Sequence[str] = ()
    texts: Texts | None = None
    next: int | None = None


class Overview(Record):
    changes: int = 0
    audiences: Sequence[str] = ()


class ApprovalSearch:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def overview(self) -> Overview:
        return await self._store.run("approvals/overview", Nothing(), Overview)

    async def ids(
        self, wanted: Filter, after: int | None = None, most: int | None = None
    ) -> AsyncGenerator[Sequence[str], None]:
        """Yield the ids that match, in order. `most` is only a hint of how many the caller wants."""
        search = replace(await self._search(wanted), after=after, most=None if wanted.text else most)
        while True:
            stretch = await self._store.run("approvals/find", search, _Stretch)
            yield _with_text(stretch, wanted.text) if wanted.text else stretch.ids
            if stretch.next is None:
                return
            search = replace(search, after=stretch.next)

    async def count(self, wanted: Filter) -> int:
        search, view = await self._search(wanted), wanted.view
        # No approval has two facets of one clause, except for a view with both its parts.
        overlaps = view and view.roles is not None and view.owner
        if len(search.clauses or ()) > 1 or overlaps or wanted.text or wanted.since or wanted.before:
            return sum([len(ids) async for ids in self.ids(wanted)])
        return (await self._store.run("approvals/find", replace(search, most=0), _Stretch)).total

    async def _search(self, wanted: Filter) -> Search:
        names = {"identity": wanted.identity, "session": wanted.session_id, "by": wanted.by}
        values = {kind: name_digest(name) for kind, name in names.items() if name is not None}
        plain = {
            "batch": wanted.batch_id,
            "status": wanted.status,
            "permission": "granted" if wanted.grants_permission else None,
        }
        clauses = [[f"{kind}={value}"] for kind, value in (values | plain).items() if value is not None]
        if wanted.tools:
            clauses.append(list(wanted.tools))
        if wanted.view:
            clauses.append(await self._facets_in(wanted.view))
        return Search(
            wanted.listing,
            clauses or None,
            wanted.newest_first,
            wanted.since,
            wanted.before,
            bool(wanted.text),
        )

    async def _facets_in(self, view: View) -> list[str]:
        facets = [f"owner={view.owner}"] if view.owner else []
        if view.roles is not None:
            for roles in (await self.overview()).audiences:
                if view.has_roles(read_roles(roles)):
                    facets.append(f"roles={roles}")
                elif view.name:
                    facets.append(f"requester={requester_facet(view.name, roles)}")
        return facets


def _with_text(stretch: _Stretch, text: str) -> list[str]:
    texts = stretch.texts.items if stretch.texts else ()
    spellings = {text.casefold(), encode(text).decode()[1:-1].casefold()}
    return [
        id
        for position, id in enumerate(stretch.ids)
        if _mentions(spellings, *texts[position * _TEXTS_EACH : (position + 1) * _TEXTS_EACH])
    ]


def _mentions(
    spellings: set[str], tool: bytes, request: bytes | None, secrets: bytes | None, *versions: bytes | None
) -> bool:
    """Whether the text is in the tool's name, the identity, the session or the arguments, but for secrets."""
    parts = [tool, *filter(None, versions)]
    if secrets:
        paths = read_paths(secrets)
        parts[1:] = [encode(Shown(_decode(version), paths).masked()) for version in parts[1:]]
    searched = b"\n".join(parts).decode()
    if request:
        about = read_request(request)
        searched = f"{searched}\n{about.identity or ''}\n{about.session_id or ''}"
    searched = searched.casefold()
    return any(spelling in searched for spelling in spellings)


_decode = msgspec.json.Decoder(dict[str, Any]).decode
