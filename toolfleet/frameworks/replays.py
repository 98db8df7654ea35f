"""A framework makes a call again when it resumes or retries. A batch's key turns that into a replay."""

import hashlib

from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.errors import CallNotFound
from toolfleet_broker.ledger.records import CatalogEntry
from toolfleet_broker.monitor.calls import Call
from toolfleet_broker.monitor.fleet_status import read_overview
from toolfleet_registry.execution.rendering import to_wire
from toolfleet_registry.providers.schemas import provider_name
from toolfleet_registry.results import ToolResult


def replay_key(*parts: object) -> str:
    """The parts must be the same when a call is replayed, and differ for any two other calls."""
    return hashlib.sha256(to_wire(parts)).hexdigest()


async def read_catalog(fleet: AsyncFleet) -> dict[str, CatalogEntry]:
    """What the fleet knows of each tool, by the name that a model is offered."""
    return {provider_name(name): entry for name, entry in (await read_overview(fleet.ledger)).catalog.items()}


def may_have_run(result: ToolResult) -> bool:
    return result.attempts > 0 or result.status in ("ok", "lost")


async def deserves_another_try(fleet: AsyncFleet, first: ToolResult) -> bool:
    """Whether a replay should make the call anew: it failed, and either did not run or is safe to repeat."""
    if first.status in ("ok", "denied"):
        return False
    if not may_have_run(first):
        return True
    entry = (await read_catalog(fleet)).get(provider_name(first.name))
    return entry is not None and entry.idempotent


async def find_handled(fleet: AsyncFleet, batch_id: str) -> Call | None:
    """The failed call, if somebody has made it again or dealt with it."""
    failed = await _find_call(fleet, batch_id)
    return failed if failed and (failed.replayed_as or failed.resolution) else None


async def is_in_doubt(fleet: AsyncFleet, batch_id: str) -> bool:
    """Whether Redis may have lost a run of the call, which its attempts then don't show."""
    call = await _find_call(fleet, batch_id)
    return call is not None and call.effect_unknown


async def _find_call(fleet: AsyncFleet, batch_id: str) -> Call | None:
    try:
        return await fleet.call(batch_id, 0)
    except CallNotFound:
        return None
