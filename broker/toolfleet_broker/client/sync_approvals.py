"""`AsyncApprovals`' methods, run to completion for a `Fleet`."""

from toolfleet_broker.client.approvals import AsyncApprovals
from toolfleet_broker.client.background import blocking, iterating
from toolfleet_broker.client.fleet import AsyncFleet


class Approvals:
    """`fleet.approvals`."""

    def __init__(self, fleet: AsyncFleet) -> None:
        self.aio = AsyncApprovals(fleet.settings, wrapper=self)

    pending = blocking(AsyncApprovals.pending)
    history = blocking(AsyncApprovals.history)
    count = blocking(AsyncApprovals.count)
    get = blocking(AsyncApprovals.get)
    approve = blocking(AsyncApprovals.approve)
    deny = blocking(AsyncApprovals.deny)
    consume = iterating(AsyncApprovals.consume)
    permissions = blocking(AsyncApprovals.permissions)
    revoke = blocking(AsyncApprovals.revoke)
