"""The approval queue: list, consume and decide."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from typing import Any, Unpack, cast

from msgspec.structs import replace

from toolfleet_broker.client.approval import Approval, Permission
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.decision_options import (
    ApproveOptions,
    DenyOptions,
    HistoryFilters,
    PendingFilters,
    Tools,
    check_names,
    read_filter,
    tool_names,
)
from toolfleet_broker.client.listener import APPROVALS
from toolfleet_broker.client.options import check_text
from toolfleet_broker.client.voting import Ballot, found
from toolfleet_broker.errors import FleetUnavailable, PermissionNotFound
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.approval_records import StoredApproval
from toolfleet_broker.ledger.approval_search import Filter, View
from toolfleet_broker.ledger.approvals import Consumer, Decider, Found
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.limits import check_count
from toolfleet_registry.tools.verdicts import read_names

DECIDERS = "deciders"


class AsyncApprovals:
    """`fleet.approvals`. `tool` is one name or several. An approval's own methods call those of `wrapper`."""

    def __init__(self, settings: Settings, wrapper: Any = None) -> None:
        self._settings = settings
        self._wrapper = wrapper or self

    @property
    def _ledger(self) -> Ledger:
        return client_for(self._settings).ledger

    async def pending(
        self,
        tool: Tools = None,
        limit: int | None = None,
        after: int | None = None,
        **filters: Unpack[PendingFilters],
    ) -> list[Approval]:
        """Approvals that wait for a decision, oldest first."""
        return await self._list(read_filter("pending", tool, filters), limit, after)

    async def history(
        self,
        tool: Tools = None,
        limit: int | None = 100,
        after: int | None = None,
        **filters: Unpack[HistoryFilters],
    ) -> list[Approval]:
        """Approvals that were decided, expired or cancelled, newest first."""
        return await self._list(read_filter("history", tool, filters), limit, after)

    async def count(self, tool: Tools = None, **filters: Unpack[PendingFilters]) -> int:
        """How many approvals are pending."""
        wanted = read_filter("pending", tool, filters)
        await self._ledger.batches.poll()
        return await self._ledger.approvals.search.count(wanted)

    async def get(self, id: str) -> Approval:
        return Approval.of(await read_approval(self._ledger, id), self._wrapper)

    async def approve(self, id: str, **options: Unpack[ApproveOptions]) -> Approval:
        """Vote for the call, which runs once its terms are met. `arguments` replace its own."""
        check_names(options, ApproveOptions)
        return await Ballot(self._settings, self._wrapper, id, options).approve()

    async def deny(self, id: str, **options: Unpack[DenyOptions]) -> Approval:
        """Settle the call as `denied`. The model is told the `reason`, and never the `note`."""
        check_names(options, DenyOptions)
        return await Ballot(self._settings, self._wrapper, id, cast(ApproveOptions, options)).deny()

    async def permissions(self) -> list[Permission]:
        """The remembered approvals that let calls through now, newest first."""
        return await list_permissions(self._ledger)

    async def revoke(self, id: str, *, by: str) -> None:
        """End a permission, so that the next call waits for a person again."""
        check_text("a permission's id", id)
        check_text("by", by, least=1)
        if not await self._ledger.approvals.revoke(id, by):
            raise PermissionNotFound(f"there is no permission {id!r}")

    async def consume(
        self,
        consumer: str | None = None,
        *,
        group: str = DECIDERS,
        tool: Tools = None,
        timeout: float | None = None,
        by: str | None = None,
        roles: Iterable[str] = (),
    ) -> AsyncGenerator[Approval, None]:
        """Yield approvals as they come, each to one consumer of the group. Ends after `timeout` idle seconds.

        In the default group an approval stays with its consumer until it is decided, and goes to another
        if that consumer stops or dies first, votes, or moves on from one that not everybody may decide.
        With `by` and `roles` it is given only what that person can still vote on.

        Any other group is for notifiers: it gets every approval, also
        one decided meanwhile, and is done with each when it asks for the next.
        """
        check_text("group", group, least=1)
        check_text("consumer", consumer or "")
        if by is not None or roles:
            check_text("by", by, least=1)
        decider = Decider.of(by, read_names("roles", roles)) if by else None
        client, names, loop = client_for(self._settings), tool_names(tool), asyncio.get_running_loop()
        name = f"{consumer or socket.gethostname()}#{os.urandom(4).hex()}"
        member = Consumer(group, name, ms(self._settings.lease))
        await client.listener.open_for_approvals()
        await self.count()  # An unreachable Redis is an error at the start, and is waited out later.
        renewing = asyncio.create_task(self._renew(member))
        number, finished, idle_since = 1, None, loop.time()
        try:
            with client.listener.waiting(APPROVALS) as waiter:
                while True:
                    taken = Found()
                    with suppress(FleetUnavailable):
                        taken = await client.ledger.approvals.take(member, number, names, finished, decider)
                    if taken.approval:
                        number, finished = number + 1, taken.approval.id
                        yield Approval.of(taken.approval, self._wrapper)
                        idle_since = loop.time()
                    elif not taken.more:
                        try:
                            async with asyncio.timeout_at(None if timeout is None else idle_since + timeout):
                                await waiter.news()
                        except TimeoutError:
                            return
        finally:
            renewing.cancel()
            with suppress(FleetUnavailable):
                await client.ledger.approvals.renew_consumer(replace(member, lease=0))

    async def changes(self) -> AsyncGenerator[None, None]:
        """Yield at once, whenever an approval is requested or changes, and at least every second."""
        listener = client_for(self._settings).listener
        await listener.open_for_approvals()
        with listener.waiting(APPROVALS) as waiter:
            while True:
                yield
                await waiter.news()

    async def _renew(self, member: Consumer) -> None:
        while True:
            await asyncio.sleep(self._settings.lease / 4)
            with suppress(FleetUnavailable):
                await self._ledger.approvals.renew_consumer(member)

    async def _list(self, wanted: Filter, limit: int | None, after: int | None) -> list[Approval]:
        listed = await list_approvals(self._ledger, wanted, limit, after)
        return [Approval.of(stored, self._wrapper) for stored in listed]


async def read_approval(ledger: Ledger, id: str, decider: Decider | None = None) -> StoredApproval:
    check_text("an approval's id", id)
    await ledger.batches.poll()
    return found(id, await ledger.approvals.read(id, decider))


async def list_approvals(
    ledger: Ledger, wanted: Filter, limit: int | None, after: int | None, decider: Decider | None = None
) -> list[StoredApproval]:
    check_count("limit", limit, 1)
    if after is not None and (type(after) is not int or not 0 <= after < 2**53):
        raise ValueError(f"after must be an approval's cursor, not {after!r}")
    await ledger.batches.poll()  # With no worker up, nothing else would expire an approval.
    listed, pending = list[StoredApproval](), wanted.listing == "pending"
    async with aclosing(ledger.approvals.search.ids(wanted, after, limit)) as stretches:
        async for ids in stretches:
            while ids and len(listed) != limit:
                size = limit - len(listed) if limit else len(ids)
                read, ids = await ledger.approvals.read_all(ids[:size], decider), ids[size:]
                # One may have been decided since it was found.
                listed += [stored for stored in read if (stored.status == "pending") == pending]
            if len(listed) == limit:
                break
    return listed


async def list_permissions(ledger: Ledger, view: View | None = None) -> list[Permission]:
    wanted = Filter("history", newest_first=True, grants_permission=True, view=view)
    listed = await list_approvals(ledger, wanted, None, None)
    return [Permission.of(stored) for stored in listed if stored.grants_permission]
