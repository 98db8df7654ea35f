"""Posts the fleet's events to `event_webhook`.

The workers are one consumer group, and each posts one event at a time. So while the receiver is down the
events wait in their stream, which is bounded, and nothing else piles up.
"""

import asyncio
import logging
import time
from contextlib import aclosing

from redis import exceptions

from toolfleet_broker.client.events import AsyncEvents
from toolfleet_broker.errors import FleetFull, FleetUnavailable
from toolfleet_broker.ledger.events import Event
from toolfleet_broker.settings import DAY, Settings, ms
from toolfleet_registry.errors import ToolError
from toolfleet_worker.followups.webhooks import Notification, Webhooks

GROUP = "toolfleet-webhook"
_LAST_BACK_OFF = 5
"""The waits grow no further than after this try, since other events wait behind."""

log = logging.getLogger("toolfleet.worker")


async def post_events(settings: Settings) -> None:
    """Until cancelled. Returns at once if there is no such webhook."""
    if not (url := settings.event_webhook):
        return
    types = settings.event_webhook_types or None
    async with aclosing(Webhooks(settings)) as webhooks:
        while True:
            try:
                async with aclosing(AsyncEvents(settings).consume(group=GROUP, types=types)) as events:
                    async for event in events:
                        await _deliver(webhooks, url, event)
            except (FleetUnavailable, FleetFull, exceptions.ResponseError):
                await asyncio.sleep(1)


async def _deliver(webhooks: Webhooks, url: str, event: Event) -> None:
    # The time keeps ids apart in a Redis that has lost its data, and counts from 1 again.
    notification = Notification(f"{event.id}_{ms(event.at)}", event.type, event.at, event.to_dict())
    attempt, give_up = 1, time.monotonic() + DAY
    while True:
        try:
            return await webhooks.post(url, notification, attempt)
        except ToolError as error:
            if error.retry_after is None or time.monotonic() > give_up:
                log.error("gave up posting event %d: %s", event.id, error)
                return None
            log.warning("will post event %d again: %s", event.id, error)
            await asyncio.sleep(error.retry_after)
        attempt = min(attempt + 1, _LAST_BACK_OFF)
