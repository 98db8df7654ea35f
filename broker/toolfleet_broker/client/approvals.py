"""The approval queue: list, consume and decide."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from toolfleet_broker.client.approval import Approval
from toolfleet_broker.client.checks import check
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.listener import APPROVALS
from toolfleet_broker.client.options import BatchOptions, check_text
from toolfleet_broker.client.reader import Reader
from toolfleet_broker.errors import ApprovalConflict, ApprovalNotFound, FleetUnavailable, InvalidEdit
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.approvals import Consumer, Decision, Found, Listing, StoredApproval
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.wire import Text
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.execution.gate import Grant
from toolfleet_registry.limits import check_count
from toolfleet_registry.providers.calls import ToolCall, encode_arguments

DECIDERS = "deciders"
MAX_REASON_LENGTH = 10_000
_PAGE = 200

Tools = str | Iterable[str] | None


def _names(tool: Tools) -> list[str]:
    names = [] if tool is None else [tool] if isinstance(tool, str) else sorted(set(tool))
    for name in names:
        check_text("tool", name)
    if tool is not None and not names:
        raise ValueError("tool must name at least one tool, or be None for all")
    return names


class AsyncApprovals:
    """`fleet.approvals`. `tool` is one name or several. An approval's own methods call those of `wrapper`."""

    def __init__(self, settings: Settings, wrapper: Any = None) -> None:
        self._settings = settings
        self._wrapper = wrapper or self

    @property
    def _ledger(self) -> Ledger:
        return client_for(self._settings).ledger

    async def pending(
        self, tool: Tools = None, limit: int | None = None, after: int | None = None
    ) -> list[Approval]:
        """Approvals that wait for a decision, oldest first."""
        return await self._list("pending", tool, limit, after)

    async def history(
        self, tool: Tools = None, limit: int | None = 100, after: int | None = None
    ) -> list[Approval]:
        """Approvals that were decided, expired or cancelled, newest first."""
        return await self._list("history", tool, limit, after)

    async def count(self, tool: Tools = None) -> int:
        """How many approvals are pending."""
        await self._ledger.batches.poll()
        return (await self._ledger.approvals.list("pending", 0, _names(tool), None)).total

    async def get(self, id: str) -> Approval:
        return Approval.of(await self._read(id), self._wrapper)

    async def approve(self, id: str, *, by: str, arguments: Any = None, reason: str = "") -> Approval:
        """Release the call. `arguments` replace its own, once a worker has validated them."""
        _check_decision(by, reason)
        stored = await self._read(id)
        grant = Grant(stored.digest, Raw(stored.arguments.data))
        if (
            arguments is not None
            and (edit := await self._check_edit(stored, arguments)).digest != grant.digest
        ):
            grant = edit
        edited = None if grant.edit is None else Text(bytes(grant.arguments))
        stored = await self._decide(Decision(id, by, reason, Text(encode(grant)), edited))
        if stored.status != "approved" or (stored.edited and stored.edited.data) != (edited and edited.data):
            raise ApprovalConflict(Approval.of(stored, self._wrapper))
        return Approval.of(stored, self._wrapper)

    async def deny(self, id: str, *, by: str, reason: str = "") -> Approval:
        """Settle the call as `denied`. The model is told the reason."""
        _check_decision(by, reason)
        approval = Approval.of(await self._decide(Decision(id, by, reason)), self._wrapper)
        if approval.status != "denied":
            raise ApprovalConflict(approval)
        return approval

    async def consume(
        self,
        consumer: str | None = None,
        *,
        group: str = DECIDERS,
        tool: Tools = None,
        timeout: float | None = None,
    ) -> AsyncGenerator[Approval, None]:
        """Yield approvals as they come, each to one consumer of the group. Ends after `timeout` idle seconds.

        In the default group an approval stays with its consumer until it is decided, and goes to another
        if that consumer stops or dies first. Any other group is for notifiers: it gets every approval, also
        one decided meanwhile, and is done with each when it asks for the next.
        """
        check_text("group", group, least=1)
        check_text("consumer", consumer or "")
        client, names, loop = client_for(self._settings), _names(tool), asyncio.get_running_loop()
        name = f"{consumer or socket.gethostname()}#{os.urandom(4).hex()}"
        member = Consumer(group, name, ms(self._settings.lease))
        await client.listener.open_for_approvals()
        await self.count()  # An unreachable Redis is an error at the start, and is waited out later.
        renewing = asyncio.create_task(self._renew(member))
        number, finished, idle_since = 1, None, loop.time()
        try:
            with client.listener.waiting(APPROVALS) as waiter:
                while True:
                    found = Found()
                    with suppress(FleetUnavailable):
                        found = await client.ledger.approvals.take(member, number, names, finished)
                    if found.approval:
                        number, finished = number + 1, found.approval.order
                        yield Approval.of(found.approval, self._wrapper)
                        idle_since = loop.time()
                    elif not found.more:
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
        """Yield at once, whenever an approval is requested or closed, and at least every second."""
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

    async def _list(
        self, listing: Listing, tool: Tools, limit: int | None, after: int | None
    ) -> list[Approval]:
        check_count("limit", limit, 1)
        if after is not None and (type(after) is not int or not 0 <= after < 2**53):
            raise ValueError(f"after must be an approval's cursor, not {after!r}")
        names, found = _names(tool), list[Approval]()
        await self._ledger.batches.poll()  # With no worker up, nothing else would expire an approval.
        while len(found) != limit:
            size = _PAGE if limit is None else min(_PAGE, limit - len(found))
            page = await self._ledger.approvals.list(listing, size, names, after)
            found += [Approval.of(stored, self._wrapper) for stored in page.approvals]
            if not (page.more and page.approvals):
                break
            after = found[-1].cursor
        return found

    async def _read(self, id: str) -> StoredApproval:
        check_text("an approval's id", id)
        await self._ledger.batches.poll()
        return _found(id, await self._ledger.approvals.read(id))

    async def _decide(self, decision: Decision) -> StoredApproval:
        check_text("an approval's id", decision.id)
        return _found(decision.id, await self._ledger.approvals.decide(decision))

    async def _check_edit(self, stored: StoredApproval, arguments: Any) -> Grant:
        """The grant for edited arguments, once a worker that has the tool has validated them."""
        settings, approval = self._settings, Approval.of(stored, self._wrapper)
        if approval.status not in ("pending", "approved"):
            raise ApprovalConflict(approval)
        try:
            encoded = encode_arguments(arguments, settings.max_argument_bytes, settings.max_argument_depth)
        except InvalidCall as error:
            raise InvalidEdit(f"the edit was refused: {error}") from None
        reader = Reader(self._ledger, approval.batch_id)
        await reader.read_page()
        batch = reader.head.options
        context: BatchOptions = {
            "identity": batch.identity,
            "session_id": batch.session_id,
            "state": batch.state,
        }
        (answer,) = await check(
            settings, "edit", [ToolCall(approval.call_id, approval.tool, encoded)], context
        )
        if answer.ok:
            return Grant(answer.value["digest"], Raw(encode(answer.value["arguments"])), encoded.decode())
        if approval.status != "pending":
            raise ApprovalConflict(approval)
        if answer.status == "cancelled":
            raise FleetUnavailable(
                f"no worker with {approval.tool!r} answered to check the edit; it is still pending"
            )
        raise InvalidEdit(f"the edit was refused: {answer.content.removeprefix('Error: ')}")


def _found(id: str, approval: StoredApproval | None) -> StoredApproval:
    if approval is None:
        raise ApprovalNotFound(f"there is no approval {id!r}")
    return approval


def _check_decision(by: str, reason: str) -> None:
    check_text("by", by, least=1)
    check_text("reason", reason, most=MAX_REASON_LENGTH)
