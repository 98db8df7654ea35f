"""Calls that the ledger itself ended as `lost`. No worker saw them end, so an exchange's reply names them."""

import logging
from collections.abc import Sequence

import msgspec

from toolfleet_broker.ledger.records import Options
from toolfleet_broker.ledger.wire import Record, Text

log = logging.getLogger("toolfleet.worker")


class _Lost(Record):
    index: int
    tool: str


class LostCalls(Record):
    batch: str
    options: Text
    calls: Sequence[_Lost]

    def log(self) -> None:
        identity = msgspec.json.decode(self.options.data, type=Options).identity
        for call in self.calls:
            log.error(
                "call %d of batch %s, to %s for identity %r, is lost: it may have run before",
                *(call.index, self.batch, call.tool, identity),
                extra={"call": {"batch_id": self.batch, "index": call.index, "identity": identity}},
            )
