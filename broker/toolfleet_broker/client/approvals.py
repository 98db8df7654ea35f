"""The approval queue: list, consume and decide."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from typing import Any

from toolfleet_broker.client.approval import Approval
from toolfleet_broker.client.checks import probe
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.listener import APPROVALS
from toolfleet_broker.client.reader import Reader
from toolfleet_broker.client.submission import check_text
from toolfleet_broker.errors import ApprovalConflict, ApprovalNotFound, FleetUnavailable, InvalidEdit
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.redis.connection import Argument, Link
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.limits import check_count
from toolfleet_registry.providers.calls import ToolCall, encode_arguments

DECIDERS = "deciders"
MAX_REASON_LENGTH = 10_000
_PAGE = 200
_ORDER = 9
"""Where a script's reply has the approval's place in the stream."""

Tools = str | Iterable[str] | None


def _names(tool: Tools) -> list[str]:
    names = [] if tool is None else [tool] if isinstance(tool, str) else sorted(set(tool))
    for name in names:
        check_text("tool", name)
    if tool is not None and not names:
        raise ValueError("tool must name at least one tool, or be None for all")
    return names


class AsyncApprovals:
    """`fleet.approvals`. `tool` is one name or several."""

    def __init__(self, settings: Settings, desk: Any = None) -> None:
        self._settings = settings
        self._desk = desk or self

    @property
    def _link(self) -> Link:
        return client_for(self._settings).link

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
        return int((await self._link.run("list_approvals", "pending", "", 0, *_names(tool)))[0])

    async def get(self, id: str) -> Approval:
        return await self._decide(id, "")

    async def approve(self, id: str, *, by: str, arguments: Any = None, reason: str = "") -> Approval:
        """Release the call. `arguments` replace its own, once a worker has validated them."""
        _check_decision(by, reason)
        edit = await self._check_edit(id, arguments) if arguments is not None else ()
        approval = await self._decide(id, "approved", by, reason, *edit)
        ran = approval.arguments if approval.edited_arguments is None else approval.edited_arguments
        if approval.status != "approved" or (
            encode(ran) != edit[1] if edit else ran is not approval.arguments
        ):
            raise ApprovalConflict(approval)
        return approval

    async def deny(self, id: str, *, by: str, reason: str = "") -> Approval:
        """Settle the call as `denied`. The model is told the reason."""
        _check_decision(by, reason)
        approval = await self._decide(id, "denied", by, reason)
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
        member = (group, f"{consumer or socket.gethostname()}#{os.urandom(4).hex()}")
        await client.listener.open_for_approvals()
        await self.count()  # An unreachable Redis is an error at the start, and is waited out later.
        renewing = asyncio.create_task(self._renew(member))
        number, finished, idle_since = 1, b"", loop.time()
        try:
            with client.listener.waiting(APPROVALS) as waiter:
                while True:
                    reply = None
                    with suppress(FleetUnavailable):
                        lease = ms(self._settings.lease)
                        reply = await client.link.run(
                            "take_approval", *member, lease, number, finished, *names
                        )
                    if isinstance(reply, list):
                        number, finished = number + 1, reply[_ORDER]
                        yield Approval.read(reply, self._desk)
                        idle_since = loop.time()
                    elif reply is None:
                        try:
                            async with asyncio.timeout_at(None if timeout is None else idle_since + timeout):
                                await waiter.news()
                        except TimeoutError:
                            return
        finally:
            renewing.cancel()
            with suppress(FleetUnavailable):
                await client.link.once("renew_consumer", (*member, 0))

    async def changes(self) -> AsyncGenerator[None, None]:
        """Yield at once, whenever an approval is requested or closed, and at least every second."""
        listener = client_for(self._settings).listener
        await listener.open_for_approvals()
        with listener.waiting(APPROVALS) as waiter:
            while True:
                yield
                await waiter.news()

    async def _renew(self, member: tuple[str, str]) -> None:
        while True:
            await asyncio.sleep(self._settings.lease / 4)
            with suppress(FleetUnavailable):
                await self._link.run("renew_consumer", *member, ms(self._settings.lease))

    async def _list(self, listing: str, tool: Tools, limit: int | None, after: int | None) -> list[Approval]:
        check_count("limit", limit, 1)
        if after is not None and (type(after) is not int or not 0 <= after < 2**53):
            raise ValueError(f"after must be an approval's cursor, not {after!r}")
        names, found, more = _names(tool), list[Approval](), True
        while more and len(found) != limit:
            size = _PAGE if limit is None else min(_PAGE, limit - len(found))
            start = "" if after is None else after
            _, more, page = await self._link.run("list_approvals", listing, start, size, *names)
            found += [Approval.read(reply, self._desk) for reply in page if reply[1]]
            if not found or found[-1].cursor == after:
                break
            after = found[-1].cursor
        return found

    async def _decide(self, id: str, *decision: Argument) -> Approval:
        check_text("an approval's id", id)
        reply = await self._link.run("decide", id, *decision)
        if reply is None:
            raise ApprovalNotFound(f"there is no approval {id!r}")
        return Approval.read(reply, self._desk)

    async def _check_edit(self, id: str, arguments: Any) -> tuple[Argument, ...]:
        """The edit's digest, validated arguments and JSON, from a worker that has the tool."""
        settings, approval = self._settings, await self.get(id)
        if approval.status not in ("pending", "approved"):
            raise ApprovalConflict(approval)
        try:
            encoded = encode_arguments(arguments, settings.max_argument_bytes, settings.max_argument_depth)
        except InvalidCall as error:
            raise InvalidEdit(f"the edit was refused: {error}") from None
        reader = Reader(approval.batch_id)
        await reader.read(self._link)
        batch = reader.head.options
        call = ToolCall(approval.call_id, approval.tool, encoded)
        (answer,) = await probe(
            settings,
            "edit",
            [call],
            {"identity": batch.identity, "session_id": batch.session_id, "state": batch.state},
        )
        if answer.ok:
            return answer.value["digest"], encode(answer.value["arguments"]), encoded
        if approval.status != "pending":
            raise ApprovalConflict(approval)
        if answer.status == "cancelled":
            raise FleetUnavailable(
                f"no worker with {approval.tool!r} answered to check the edit; it is still pending"
            )
        raise InvalidEdit(f"the edit was refused: {answer.content.removeprefix('Error: ')}")


def _check_decision(by: str, reason: str) -> None:
    check_text("by", by, least=1)
    check_text("reason", reason, most=MAX_REASON_LENGTH)
