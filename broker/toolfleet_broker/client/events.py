"""`fleet.events`: what happens in the fleet, for consumer groups."""

import asyncio
import math
import os
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

from msgspec.structs import replace

from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.options import check_text
from toolfleet_broker.errors import FleetUnavailable
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.events import EVENT_TYPES, Consumer, Event
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.limits import check_count

_LONGEST_BLOCK = 1.0
"""Nothing announces that another consumer has left an event, so an idle one looks this often."""
_FOLLOW_SECONDS = 0.2
"""A gateway may have thousands of followers, so they look this often and hold no connection."""
_PAGE = 500


def select_types(types: str | Iterable[str] | None) -> set[str] | None:
    """The types that these names stand for. `approval.*` stands for a family."""
    if types is None:
        return None
    selected: set[str] = set()
    for name in [types] if isinstance(types, str) else types:
        if not (found := {each for each in EVENT_TYPES if name in (each, f"{each.split('.')[0]}.*")}):
            raise ValueError(f"unknown event type {name!r}; the types are {', '.join(EVENT_TYPES)}")
        selected |= found
    if not selected:
        raise ValueError("types must name at least one type, or be None for all")
    return selected


class AsyncEvents:
    """`fleet.events`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def consume(
        self,
        consumer: str | None = None,
        *,
        group: str = "default",
        types: str | Iterable[str] | None = None,
        timeout: float | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Yield events as they come, each to one consumer of the group. Ends after `timeout` idle seconds.

        A consumer is done with an event when it asks for the next. If it stops or dies first, the event comes
        again. A group that has fallen behind what is kept gets `events.missed`, whatever its `types`.
        """
        check_text("group", group, least=1)
        check_text("consumer", consumer or "")
        wanted, ledger = select_types(types), client_for(self._settings).ledger
        member = Consumer(group, consumer or os.urandom(8).hex(), ms(self._settings.lease))
        await ledger.batches.poll()  # An unreachable Redis is an error at the start, and is waited out later.
        blocking, renewing = Ledger(self._settings, _LONGEST_BLOCK), asyncio.create_task(self._renew(member))
        finished, patience = None, math.inf if timeout is None else timeout
        give_up = time.monotonic() + patience
        try:
            while True:
                try:
                    taken = await ledger.events.take(member, wanted, finished)
                    if not (taken.event or taken.more):
                        if (left := give_up - time.monotonic()) <= 0:
                            return
                        await blocking.events.wait_for_event(taken.place, ms(min(left, _LONGEST_BLOCK)) or 1)
                        await ledger.batches.poll()  # With no worker up, nothing else would fire a timer.
                except FleetUnavailable:
                    if time.monotonic() >= give_up:
                        raise
                    await asyncio.sleep(0.25)
                    continue
                if taken.event:
                    yield taken.event
                    finished, give_up = taken.event.id, time.monotonic() + patience
        finally:
            renewing.cancel()
            await blocking.close()
            with suppress(FleetUnavailable):
                await ledger.events.renew(replace(member, lease=0))

    async def follow(
        self, after: int | None = None, *, types: str | Iterable[str] | None = None
    ) -> AsyncGenerator[Event, None]:
        """Yield every event after the one with this id, for a reader that keeps its own place."""
        check_count("after", after, 0)
        wanted, ledger = select_types(types), client_for(self._settings).ledger
        while True:
            for event in (page := await ledger.events.read(after)):
                after = event.id
                if wanted is None or event.type in wanted or event.type == "events.missed":
                    yield event
            if not page:
                await asyncio.sleep(_FOLLOW_SECONDS)
                await ledger.batches.poll()  # With no worker up, nothing else would fire a timer.

    async def actions(self, limit: int = 100, after: int | None = None) -> list[Event]:
        """What operators did, newest first. `after` is the `id` of the last action of the page before."""
        check_count("limit", limit, 1)
        check_count("after", after, 1)
        ledger, found = client_for(self._settings).ledger, list[Event]()
        while page := await ledger.events.actions(min(_PAGE, limit - len(found)), after):
            found += page
            after = page[-1].id
            if len(found) >= limit:
                break
        return found

    async def _renew(self, member: Consumer) -> None:
        while True:
            await asyncio.sleep(self._settings.lease / 4)
            with suppress(FleetUnavailable):
                await client_for(self._settings).ledger.events.renew(member)
