"""The approval queue: requests, decisions, listings and consumers."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from toolfleet_broker.ledger.results import Cause
from toolfleet_broker.ledger.store import Store
from toolfleet_broker.ledger.wire import Nothing, Record, Text

ApprovalStatus = Literal["pending", "approved", "denied", "expired", "cancelled"]
Listing = Literal["pending", "history"]


class Request(Struct):
    """What an approver is shown beside the arguments."""

    call_id: str
    description: str
    identity: str | None
    session_id: str | None


class NewApproval(Record):
    """Part of a runner's report. Times are in ms."""

    id: str
    request: Text
    arguments: Text
    digest: str
    ttl: int
    retention: int
    webhook: Text | None = None
    """The call of the follow-up that announces it."""


class StoredApproval(Record):
    """Times are in ms."""

    id: str
    status: ApprovalStatus
    batch: str
    index: int
    tool: str
    request: Text
    arguments: Text
    digest: str
    requested: int
    expires: int
    order: int
    """Its place among the requests."""
    closed: int | None = None
    """Its place in the history."""
    decided: int | None = None
    by: str = ""
    reason: str = ""
    cause: Cause | None = None
    """Why it ended, if nobody decided it."""
    edited: Text | None = None

    def read_request(self) -> Request:
        return msgspec.json.decode(self.request.data, type=Request)


class Decision(Record):
    """With a `grant` it approves, and without one it denies."""

    id: str
    by: str
    reason: str
    grant: Text | None = None
    edited: Text | None = None


class Consumer(Record):
    group: str
    name: str
    lease: int


class _Id(Record):
    id: str


class _List(Record):
    listing: Listing
    size: int
    tools: Sequence[str]
    after: int | None = None


class Page(Record):
    total: int
    approvals: Sequence[StoredApproval] = ()
    more: bool = False


class _Take(Record):
    consumer: Consumer
    number: int
    tools: Sequence[str]
    finished: int | None = None


class Found(Record):
    approval: StoredApproval | None = None
    more: bool = False


class Approvals:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, id: str) -> StoredApproval | None:
        return (await self._store.run("approvals/read", _Id(id), Found)).approval

    async def decide(self, decision: Decision) -> StoredApproval | None:
        """The approval as it then stands, which shows whether this decision came first."""
        return (await self._store.run("approvals/decide", decision, Found)).approval

    async def list(self, listing: Listing, size: int, tools: Sequence[str], after: int | None) -> Page:
        return await self._store.run("approvals/list", _List(listing, size, tools, after), Page)

    async def take(
        self, consumer: Consumer, number: int, tools: Sequence[str], finished: int | None
    ) -> Found:
        """The consumer's next approval. `finished` is the `order` of the one that it is done with."""
        return await self._store.run("approvals/take", _Take(consumer, number, tools, finished), Found)

    async def renew_consumer(self, consumer: Consumer) -> None:
        """It tries once. A lease of 0 hands the consumer's approvals to the others."""
        await self._store.once("approvals/renew_consumer", consumer, Nothing)
