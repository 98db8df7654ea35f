"""Celery's side of Redis: the messages that bring batches, and the results and messages that follow them."""

import logging
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, json

from toolfleet_broker.coalescing import Coalescer
from toolfleet_broker.errors import FleetFull
from toolfleet_broker.ledger.admission import LARGE_BYTES, MUST_FIT
from toolfleet_broker.ledger.clues import Clues
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.store import Confirmable, Store
from toolfleet_broker.ledger.wire import Nothing, Record, Text, Texts
from toolfleet_broker.redis.connection import Ask
from toolfleet_broker.settings import ms

_MOST_REVOKED = 100_000
_MOST_ANSWERS = 200
_MOST_BYTES = 1 << 20

log = logging.getLogger("toolfleet.worker")


class Source(Struct, frozen=True):
    """The fleet's queue, as one Celery app names it. kombu has a list for each priority: KEY SEPARATOR N."""

    key: str
    separator: str
    db: int


class ListKey(Struct, frozen=True):
    key: str
    db: int


class Chord(Record):
    """A Celery chord in its app's result backend. See scripts/lib/chord_keys.lua."""

    key: str
    db: int
    own_db: int
    every: int
    """The longest that its keys may be left with an expiry, in ms."""
    expires: int
    """Seconds for which it is kept once the fleet is done with it. 0 is for ever."""
    ordered: bool


class Handled(Record):
    """A message that was dealt with. With `again_at`, a time in ms, it is brought again then."""

    number: str
    task: str | None = None
    again_at: int | None = None
    batch: str | None = None
    """The batch that it brought."""
    has_own_key: bool = False
    """Whether the sender gave that batch its key, so that the task's id does not lead to it."""
    chords: Sequence[Chord] = ()
    """Those that wait for the task."""
    sender: Text | None = None
    """What was found out about its sender, who may have gone when it is brought again."""


class _Take(Record):
    sources: Sequence[Source]
    own_db: int
    lease: int
    handled: Sequence[Handled]


class Incoming(Record):
    number: str
    text: Text
    origin: str = ""
    """`origin_of` the source that it came from."""
    turn: int = 0
    """By which it is in doubt after a loss of writes: its number, unless it was in its list at one."""
    sender: Text | None = None


def origin_of(source: Source) -> str:
    return f"{source.db} {source.key}"


def read_origin(origin: str) -> ListKey:
    db, _, key = origin.partition(" ")
    return ListKey(key, int(db))


class Taken(Record):
    now: int
    messages: Sequence[Incoming] = ()
    lists: Sequence[ListKey] = ()
    """Those to wait on: each source's own, and that of any priority that had messages."""
    more: bool = False
    next_due: int | None = None
    any_revoked: bool = False
    unreadable: Sequence[str] = ()
    chord_prefixes: Sequence[str] = ()
    """Each starts the keys of one app's chords, if Redis can evict them."""
    loss_turn: int = -1


class _CheckChords(Record):
    keys: Sequence[str]


class RevokedTask(Record):
    """`key` is the digest of its batch's default key. `batch` and `index` are read off its id."""

    id: str
    key: str
    batch: str | None = None
    index: str | None = None


class _Revoke(Record):
    tasks: Sequence[RevokedTask]
    terminate: bool
    retention: int
    most: int


class Place(Record):
    key: str
    db: int
    notice: Text | None = None
    """What is stored here in place of the result."""


class TaskResult(Record):
    task: str
    places: Sequence[Place]
    text: Text
    expires: int


class Reply(Record):
    """A result as a message on the sender's own list, which is how `rpc://` has it."""

    place: ListKey
    text: Text
    is_failure: bool = False


class ChordPart(Record):
    chord: Chord
    text: Text
    score: int | Literal["+inf"]


class Answer(Record):
    """What the follow-up of a batch writes to a result backend."""

    batch: str
    followup: str
    own_db: int
    result: TaskResult | None = None
    reply: Reply | None = None
    part: ChordPart | None = None


class _Answers(Record):
    answers: Sequence[Answer]


class Answered(Record):
    """`header` is there if this answer completed a chord whose body has not been sent."""

    followup: str
    header: Texts | None = None
    is_nested: bool = False
    is_lost: bool = False
    """Redis has dropped keys of the chord, which is now this follow-up's to fail."""


class _AnswersReply(Confirmable):
    answers: list[Answered]


class _Outgoing(Record):
    list: str
    text: Text


class _Publish(Record):
    batch: str
    followup: str
    db: int
    own_db: int
    messages: Sequence[_Outgoing]
    chord: Chord | None = None


class _AddApp(Record):
    name: str
    source: Text


class Messages:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._own_db = store.connection.address.db
        self.clues = Clues(store)
        self._answers = Coalescer(self._answer_together)

    async def add_app(self, name: str, source: Source | None) -> None:
        """Note that workers can reach this app, and that they are to take messages from its `source`."""
        await self._store.run("messages/add_app", _AddApp(name, Text(encode(source or {}))), Nothing)

    async def has_app(self, name: str) -> bool:
        return bool(await self._store.command("HEXISTS", "celery-apps", name))

    async def with_separators(self, own: Source) -> list[Source]:
        """The fleet's own queue, with each separator that apps have used for it."""
        # Celery's manual suggests ":".
        separators = {own.separator, ":", *await self.clues.separators(own.key)}
        return [Source(own.key, separator, own.db) for separator in sorted(separators)]

    async def app_sources(self) -> list[Source]:
        """Those that `add_app` was given."""
        stored = await self._store.command("HVALS", "celery-apps")
        return [json.decode(each, type=Source) for each in stored if each != b"{}"]

    async def take(self, sources: Sequence[Source], handled: Sequence[Handled]) -> Taken:
        """Say which messages were dealt with, and take more, from these sources and those of the apps."""
        request = _Take(sources, self._own_db, ms(self._store.settings.lease), handled)
        return await self._store.run("messages/take", request, Taken)

    async def acknowledge(self, handled: Sequence[Handled]) -> None:
        """Like `take`, but takes nothing and tries once."""
        await self._store.once("messages/take", _Take((), self._own_db, 0, handled), Taken)

    async def wait(self, watched: ListKey, seconds: float) -> bool:
        """Whether a message came in time. After a wait in another database, use this ledger for no more."""

        async def send(ask: Ask) -> bool:
            if watched.db != self._own_db:
                await ask("SELECT", watched.db)
            # Moving the last message to where it is already waits without taking it.
            return await ask("BLMOVE", watched.key, watched.key, "RIGHT", "RIGHT", seconds) is not None

        return await self._store.connection.once(send)

    async def check_chords(self, keys: Sequence[str]) -> None:
        """One try at what these chords' timers would do later."""
        await self._store.once("messages/check_chords", _CheckChords(keys), Nothing)

    async def revoke(self, tasks: Sequence[RevokedTask], terminate: bool) -> None:
        request = _Revoke(tasks, terminate, ms(self._store.settings.key_retention), _MOST_REVOKED)
        await self._store.run_confirmed("messages/revoke", request, Confirmable)

    async def find_revoked(self, task_ids: Sequence[str]) -> set[str]:
        times = await self._store.command("ZMSCORE", "revoked", *task_ids)
        return {task_id for task_id, time in zip(task_ids, times, strict=True) if time is not None}

    async def answer(self, answer: Answer) -> Answered:
        """Store a task's result and count it in its chord, once however often this follow-up asks."""
        size = sum(len(each.text.data) for each in (answer.result, answer.reply, answer.part) if each)
        return await self._answers.ask(answer, max(1 / _MOST_ANSWERS, size / _MOST_BYTES))

    async def _answer_together(self, answers: list[Answer]) -> list[Answered]:
        return (await self._store.run_confirmed("messages/answer", _Answers(answers), _AnswersReply)).answers

    async def publish(
        self,
        batch: str,
        followup: str,
        db: int | None,
        messages: Sequence[tuple[str, str]],
        completed: Chord | None = None,
    ) -> None:
        """Put each message on its list, once however often this follow-up asks, and remove the chord."""
        outgoing = [_Outgoing(name, Text(text.encode())) for name, text in messages]
        own_db = self._own_db
        request = _Publish(batch, followup, own_db if db is None else db, own_db, outgoing, completed)
        try:
            await self._store.run_confirmed("messages/publish", request, Confirmable, MUST_FIT)
        except FleetFull:
            # A large one can lack room in a Redis that the status does not show as full.
            if (size := sum(len(each.text.data) for each in outgoing)) > LARGE_BYTES:
                log.warning(
                    f"what follows batch {batch} is a message of {size / 2**20:.1f} MiB, and waits until "
                    "Redis has room for it. Delete other batches, or raise maxmemory"
                )
            raise
