"""Reads a batch's results out of the ledger."""

import msgspec

from toolfleet_broker.errors import BatchNotFound
from toolfleet_broker.ledger.records import NULL, Options, Record
from toolfleet_broker.redis.connection import Link
from toolfleet_registry.execution.rendering import read_rendered
from toolfleet_registry.results import Results, ToolResult

_read_records = msgspec.json.Decoder(list[Record]).decode
_read_heads = msgspec.json.Decoder(list[tuple[str, str]]).decode


def not_found(batch_id: str) -> BatchNotFound:
    return BatchNotFound(
        f"there is no batch {batch_id!r}: the id is wrong, its retention ended, or Redis lost it"
    )


class Head(msgspec.Struct):
    """What never changes about a batch: each call's id and name, its options, and when it came, in ms."""

    calls: list[tuple[str, str]]
    options: Options
    created: int


class Reader:
    """Remembers how far it has read. `records` are in the order in which they settled."""

    def __init__(self, batch_id: str, head: Head | None = None) -> None:
        self.id = batch_id
        self.records: list[Record] = []
        self._head = head
        self._chunks = 0
        self._seen: set[int] = set()

    @property
    def head(self) -> Head:
        assert self._head is not None
        return self._head

    @property
    def done(self) -> bool:
        return self._head is not None and len(self.records) == len(self._head.calls)

    async def read(self, link: Link, client: str = "", mode: str = "watch") -> None:
        """Catch up. A `client` is pushed to when the batch ends or, with `mode="stream"`, changes."""
        from_start = self._chunks == 0
        while True:
            reply = await link.run("read", self.id, self._chunks, client, mode, int(self._head is None))
            if reply is None:
                raise not_found(self.id)
            calls, settled, chunks, page, head = reply
            if head:
                if head[0] is None:  # An errand, which is no user's batch.
                    raise not_found(self.id)
                self._head = Head(
                    _read_heads(head[0]), msgspec.json.decode(head[1], type=Options), int(head[2])
                )
            self._add(_read_records(b"[%b]" % b",".join(filter(None, page))))
            self._chunks += len(page)
            if self._chunks < chunks:
                continue
            if settled < calls or self.done or from_start:
                return
            # A failover lost chunks that were read, and other results have taken their numbers.
            self._chunks, from_start = 0, True

    def _add(self, records: list[Record]) -> None:
        self.records += [record for record in records if record.index not in self._seen]
        self._seen.update(map(_index, records))

    def result(self, record: Record) -> ToolResult:
        head, progress = self.head, record.progress
        call_id, name = head.calls[record.index]
        content, value = read_rendered(record.content, b"" if record.text else record.value)
        return ToolResult(
            call_id,
            name,
            record.status,
            content,
            value,
            progress.attempts,
            record.truncated,
            record.index,
            head.created / 1000,
            progress.started and progress.started / 1000,
            (record.finished or head.created) / 1000,
        )

    def results(self) -> Results:
        """All results in call order, once `done`."""
        ordered = sorted(self.records, key=_index)
        changes = [
            msgspec.json.decode(record.changes) for record in ordered if len(record.changes) > len(NULL)
        ]
        state = dict(self.head.options.state or ())
        return Results([self.result(record) for record in ordered], state, changes, self.id)


def _index(record: Record) -> int:
    return record.index
