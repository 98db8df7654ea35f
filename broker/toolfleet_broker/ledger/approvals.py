"""The approval queue: reading, votes, permissions, consumers and erasure."""

from collections.abc import Sequence
from typing import Literal

from toolfleet_broker.ledger.actors import Actor
from toolfleet_broker.ledger.approval_facets import Facets
from toolfleet_broker.ledger.approval_records import StoredApproval, StoredVote
from toolfleet_broker.ledger.approval_search import ApprovalSearch
from toolfleet_broker.ledger.labels import name_digest
from toolfleet_broker.ledger.store import Confirmable, Store
from toolfleet_broker.ledger.wire import Nothing, Record, Text

_READ_AT_ONCE = 25


class Decider(Record):
    """`who` is a digest, which Lua compares with that of the call's identity."""

    who: str
    roles: Sequence[str] = ()
    owner: str | None = None
    """The owner of the batches that they submit themselves, where that is known."""

    @classmethod
    def of(cls, name: str, roles: Sequence[str], owner: str | None = None) -> "Decider":
        return cls(name_digest(name), roles or (), owner)


class Edit(Record):
    """Arguments that a worker has judged, with all that changes along with them."""

    request: Text
    arguments: Text
    secrets: Text
    grant: Text
    terms: str
    facets: Facets
    ttl: int | None = None


class Decision(Record):
    id: str
    decider: Decider
    vote: StoredVote
    remarks: Text
    reason: str
    revision: int
    """Of the arguments that the decider saw."""
    grant: Text | None = None
    """For the arguments as they were requested."""
    edit: Edit | None = None
    confirm: bool = False


class Decided(Confirmable):
    """See scripts/approvals/decide.lua."""

    outcome: Literal["counted", "barred", "closed", "stale", "in_doubt"] | None = None
    approval: StoredApproval | None = None


class Consumer(Record):
    group: str
    name: str
    lease: int


class _Read(Record):
    ids: Sequence[str]
    decider: Decider | None = None


class _Page(Record):
    read: int
    approvals: Sequence[StoredApproval] = ()


class _Take(Record):
    consumer: Consumer
    number: int
    tools: Sequence[str]
    finished: str | None = None
    decider: Decider | None = None


class Found(Record):
    approval: StoredApproval | None = None
    more: bool = False


class _Revoke(Record):
    id: str
    by: Actor


class _Revoked(Confirmable):
    granted: bool = False


class _Erase(Record):
    identity: str


class _Erased(Record):
    count: int = 0
    more: bool = False


class Approvals:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.search = ApprovalSearch(store)

    async def read(self, id: str, decider: Decider | None = None) -> StoredApproval | None:
        return next(iter(await self.read_all([id], decider)), None)

    async def read_all(self, ids: Sequence[str], decider: Decider | None = None) -> list[StoredApproval]:
        """Those that exist, in the order given."""
        found, read = list[StoredApproval](), 0
        while read < len(ids):
            page = await self._store.run(
                "approvals/read", _Read(ids[read : read + _READ_AT_ONCE], decider), _Page
            )
            found += page.approvals
            read += page.read
        return found

    async def decide(self, decision: Decision) -> Decided:
        return await self._store.run_confirmed("approvals/decide", decision, Decided)

    async def revoke(self, id: str, by: str) -> bool:
        """End the permission that an approval granted. False if it never granted one."""
        request = _Revoke(id, Actor.named(by))
        return (await self._store.run_confirmed("approvals/revoke", request, _Revoked)).granted

    async def erase(self, identity: str) -> int:
        """Remove an identity's name and arguments from its approvals. Returns how many there were."""
        count, page = 0, _Erased(more=True)
        while page.more:
            page = await self._store.run("approvals/erase", _Erase(name_digest(identity)), _Erased)
            count += page.count
        return count

    async def take(
        self,
        consumer: Consumer,
        number: int,
        tools: Sequence[str],
        finished: str | None,
        decider: Decider | None = None,
    ) -> Found:
        """The consumer's next approval. `finished` is the id of the one that it is done with."""
        return await self._store.run(
            "approvals/take", _Take(consumer, number, tools, finished, decider), Found
        )

    async def renew_consumer(self, consumer: Consumer) -> None:
        """It tries once. A lease of 0 hands the consumer's approvals to the others."""
        await self._store.once("approvals/renew_consumer", consumer, Nothing)
