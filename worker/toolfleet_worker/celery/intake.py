"""Takes the messages of the queue through which Celery clients submit.

Celery's own consumer loses a message if its worker dies between popping and recording it. Until its batch
is in the ledger such a message is the only copy, so here it leaves Redis only afterwards.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import json
from msgspec.structs import replace
from redis import exceptions

from toolfleet_broker.celery.app_settings import chord_groups_in, source_of
from toolfleet_broker.errors import FleetFull, FleetUnavailable
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.followups import AppSettings
from toolfleet_broker.ledger.messages import Chord, Handled, Incoming, ListKey, Source, Taken
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.wire import Text
from toolfleet_broker.settings import Settings, ms
from toolfleet_worker.celery.chord_watch import ChordWatch
from toolfleet_worker.celery.senders import LOOK_AGAIN_SECONDS, Sender, Senders
from toolfleet_worker.celery.task_batches import TaskBatches, withdrawal
from toolfleet_worker.celery.task_messages import Task, read_task
from toolfleet_worker.followups.task_answers import chord_of

_LOOK_SECONDS = 2.5
"""How often an idle worker looks at the lists that it does not wait on."""
_WAIT_SECONDS = 10.0
_GATHER_SECONDS = 0.01
"""While several chords arrive at once, a message at a time, this pause lets their calls share round trips."""
_PASSING = (FleetUnavailable, FleetFull, exceptions.RedisError)

log = logging.getLogger("toolfleet.worker")


class Intake:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._ledger = settings, Ledger(settings)
        self._batches, self._senders = TaskBatches(settings), Senders(self._ledger, self._warn_once)
        self._arrivals, self._chord_watch = _Arrivals(settings), ChordWatch(self._ledger, self._warn_once)
        self._handled: list[Handled] = []
        self._sources: list[Source] = []
        self._sources_until = 0.0
        self._crowded = False
        self._warned: set[str] = set()

    async def serve(self) -> None:
        """Until cancelled."""
        try:
            while True:
                try:
                    await self._ledger.address.discover()
                    await self._senders.announce_apps()
                    await self._take()
                except _PASSING as error:
                    if isinstance(error, exceptions.ResponseError):
                        self._warn_once(f"Redis does not let this worker take Celery's messages: {error}")
                    await asyncio.sleep(0.25)
        finally:
            await self._arrivals.close()
            await self._chord_watch.close()
            if self._handled:
                with suppress(*_PASSING):
                    await self._ledger.messages.acknowledge(self._handled)
            await self._ledger.close()

    async def _own_sources(self) -> list[Source]:
        if time.monotonic() >= self._sources_until:
            own = source_of(self._settings, AppSettings())
            self._sources = await self._ledger.messages.with_separators(own)
            self._sources_until = time.monotonic() + _LOOK_SECONDS
        return self._sources

    async def _take(self) -> None:
        taken = await self._ledger.messages.take(await self._own_sources(), self._handled)
        self._handled = []
        self._arrivals.watch(taken.lists)
        self._chord_watch.watch(taken.chord_prefixes)
        for key in taken.unreadable:
            self._warn_once(f"Redis does not let this worker take Celery's messages from {key!r}")
        if not taken.messages:
            self._crowded = False
            until_due = (taken.next_due - taken.now) / 1000 if taken.next_due else _LOOK_SECONDS
            await self._arrivals.wait(min(until_due, _LOOK_SECONDS))
            return
        tasks = [(message, task) for message in taken.messages if (task := self._read(message))]
        task_ids = [task.request.id for _, task in tasks]
        revoked = await self._ledger.messages.find_revoked(task_ids) if taken.any_revoked and tasks else ()
        await asyncio.gather(
            *(self._accept(message, task, taken, task.request.id in revoked) for message, task in tasks)
        )
        chords = {task.request.group for _, task in tasks} - {None}
        self._crowded = len(chords) > (0 if self._crowded else 1)
        if self._crowded and not taken.more:
            await asyncio.sleep(_GATHER_SECONDS)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def _read(self, message: Incoming) -> Task | None:
        try:
            return read_task(message.text.data)
        except (ValueError, RecursionError) as error:
            log.error("dropped a message that is not a Celery task: %s", error)
            self._handled.append(Handled(message.number))
            return None

    async def _accept(self, message: Incoming, task: Task, taken: Taken, is_revoked: bool) -> None:
        handled = Handled(message.number, task.request.id)
        try:
            if (sender := await self._sender_of(message, task)) is None:
                handled = replace(handled, again_at=taken.now + ms(LOOK_AGAIN_SECONDS))
            elif task.eta > taken.now and not is_revoked:
                found = None if task.signed else Text(encode(sender))
                # It comes again early for its chords, whose keys the user's tasks give an expiry.
                chords = self._chords(task, sender)
                again_at = min([task.eta, *(taken.now + chord.every for chord in chords)])
                handled = replace(handled, again_at=again_at, sender=found, chords=chords)
            else:
                is_withdrawn = is_revoked or 0 < task.expires <= taken.now
                withdrawn = withdrawal(in_doubt=message.turn <= taken.loss_turn) if is_withdrawn else None
                batch = await self._batches.store(task, sender, message.turn, withdrawn)
                has_own_key, chords = bool(task.options.get("key")), self._chords(task, sender)
                handled = replace(handled, batch=batch, has_own_key=has_own_key, chords=chords)
        except _PASSING:
            handled = replace(handled, again_at=taken.now + 1000)
        except Exception:
            log.exception("could neither store nor refuse Celery task %r, which is kept", task.request.id)
            handled = replace(handled, again_at=taken.now + 60_000)
        self._handled.append(handled)

    async def _sender_of(self, message: Incoming, task: Task) -> Sender | None:
        if message.sender:
            return json.decode(message.sender.data, type=Sender)
        return await self._senders.of(task, message.origin)

    def _chords(self, task: Task, sender: Sender) -> list[Chord]:
        """Those that wait for the task itself, or for what follows it: its chain, or its chord's body."""
        request = task.request
        groups = chord_groups_in([request.chord, request.chain]) | {request.chord_group}
        chords = (chord_of(self._settings, sender.app, sender.others, group) for group in groups)
        return [chord for chord in chords if chord]


class _Arrivals:
    """Waits for a message on any of several lists. Redis needs a connection for each."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._watchers: dict[ListKey, asyncio.Task[None]] = {}
        self._idle, self._arrived = asyncio.Event(), asyncio.Event()

    def watch(self, lists: Iterable[ListKey]) -> None:
        for each in lists:
            if each not in self._watchers:
                self._watchers[each] = asyncio.create_task(self._watch(each))

    async def wait(self, seconds: float) -> None:
        self._arrived.clear()
        self._idle.set()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._arrived.wait()
        finally:
            self._idle.clear()

    async def _watch(self, watched: ListKey) -> None:
        ledger = Ledger(self._settings, blocks_for=_WAIT_SECONDS)
        try:
            while await self._idle.wait():
                try:
                    if await ledger.messages.wait(watched, _WAIT_SECONDS):
                        self._idle.clear()
                        self._arrived.set()
                except _PASSING:
                    await asyncio.sleep(0.25)
        finally:
            await ledger.close()

    async def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.cancel()
        await asyncio.gather(*self._watchers.values(), return_exceptions=True)
