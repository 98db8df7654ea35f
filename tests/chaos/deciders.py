"""The people who decide the load's approvals. Each vote is in the journal before it is cast."""

import asyncio
from contextlib import suppress

from tests.chaos.journal import Entry
from tests.chaos.patience import persist
from tests.chaos.tools import TWO_VOTES_OVER
from toolfleet import ApprovalConflict, ApprovalForbidden, ApprovalNotFound, BatchNotFound

REQUESTER = "requester"
VOTERS = {REQUESTER: ["finance"], "desk": [], "finance-1": ["finance"], "finance-2": ["finance"]}
"""Each one's roles. The journal knows them by their positions here."""


class Deciders:
    """`start` runs a coroutine in the background."""

    def __init__(self, approvals, journal, start):
        self._approvals, self._journal, self._start = approvals, journal, start
        self._busy = set()

    async def consume(self):
        async for approval in self._approvals.consume("desk"):
            self._take(approval, self._decide)

    async def look_into_doubts(self):
        """No consumer is given an approval in doubt, so a person finds those in the list."""
        while True:
            await asyncio.sleep(0.5)
            for approval in await persist(self._approvals.pending):
                if approval.in_doubt:
                    self._take(approval, self._resolve)

    def _take(self, approval, action):
        async def act():
            # A cancellation came first, or Redis went back in time.
            with suppress(ApprovalConflict, ApprovalNotFound, BatchNotFound):
                await action(approval)
            self._busy.discard((approval.id, action))

        if (approval.id, action) not in self._busy:  # A vote passes the approval on to the next consumer.
            self._busy.add((approval.id, action))
            self._start(act())

    async def _resolve(self, approval):
        """The journal stands for the payment system, in which the person looks the call up."""
        if f"\nstart {approval.call_id} " in "\n" + self._journal.path.read_text():
            await self._deny(approval)
        else:
            self._journal.write(Entry.now("confirm", approval.call_id))
            await self._decide(approval, confirm=True)

    async def _decide(self, approval, **options):
        amount = approval.arguments["amount"]
        edit = approval.arguments | {"amount": amount - 1} if amount % 4 == 1 else None
        if amount % 4 == 0:
            await self._deny(approval)
        elif amount <= TWO_VOTES_OVER:
            await self._approve(approval, "desk", edit, **options)
        else:
            await self._collect_votes(approval, edit, **options)

    async def _collect_votes(self, approval, edit, **options):
        # Neither the requester, nor one without the role, nor a second vote, nor one before an edit counts.
        for voter, arguments in (
            (REQUESTER, None),
            ("desk", None),
            ("finance-1", None),
            ("finance-1", None),
            ("finance-2", edit),
            ("finance-1", None),
        ):
            if approval.status == "pending":
                with suppress(ApprovalForbidden):
                    approval = await self._approve(approval, voter, arguments, **options)

    async def _approve(self, approval, voter, edit=None, **options):
        amount = (edit or approval.edited_arguments or approval.arguments)["amount"]
        self._journal.write(Entry.now("approve", approval.call_id, 0, [*VOTERS].index(voter), amount))
        return await persist(
            lambda: approval.approve(by=voter, roles=VOTERS[voter], arguments=edit, **options)
        )

    async def _deny(self, approval):
        self._journal.write(Entry.now("deny", approval.call_id))
        await persist(lambda: approval.deny(by="finance-1", roles=VOTERS["finance-1"]))
        self._journal.write(Entry.now("denied", approval.call_id))
