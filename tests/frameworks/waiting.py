import asyncio

from tests.processes import wait_until


async def eventually(condition):
    """`wait_until`, leaving the event loop free."""
    return await asyncio.to_thread(wait_until, condition)


async def next_approval(fleet):
    (approval,) = await eventually(fleet.approvals.pending)
    return approval


async def assert_withdrawn(fleet, site, approval):
    """The approval can no longer be given, and the refund never ran."""
    (result,) = await fleet.aio.batch(approval.batch_id).wait(30)
    assert (result.status, fleet.approvals.get(approval.id).status) == ("cancelled", "cancelled")
    assert site.entries("refund") == []
