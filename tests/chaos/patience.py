"""How a careful user bears an outage."""

import asyncio

from toolfleet import FleetFull, FleetUnavailable


async def persist(action):
    """Repeat what is safe to repeat, for as long as Redis is away or full."""
    while True:
        try:
            return await action()
        except (FleetUnavailable, FleetFull):
            await asyncio.sleep(0.1)
