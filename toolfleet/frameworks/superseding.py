"""An application can change a call that waits for a person. The new call must not run as well as the old."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from toolfleet.frameworks.calling import withdraw_unless_approved
from toolfleet.frameworks.replays import find_handled, replay_key
from toolfleet_broker.client.fleet import AsyncFleet
from toolfleet_broker.errors import CallNotFound
from toolfleet_broker.ledger.search import Resolution
from toolfleet_registry.providers.schemas import provider_name

_MOST_AT_A_PLACE = 1000
_AGENT = "toolfleet.frameworks"


@dataclass(frozen=True)
class Step:
    """One step of a thread's outermost graph. It can't end while one of its calls waits, only be left."""

    thread: str
    """The name of a bookmark. Each entry is a paused call's batch id, a colon, and its step's checkpoint."""
    checkpoint: str


@dataclass(frozen=True)
class Place:
    """Where a call stands in its run, whatever its arguments. The names are those of bookmarks."""

    name: str
    is_revisited: bool
    """Whether earlier calls can have stood here."""
    neighbours: Collection[str] = ()
    """The ids of other calls that have this place too, and are still wanted."""
    visit: str | None = None
    """Names all the calls that this visit to a node makes for the model's messages, whatever their tool."""
    asked: Collection[tuple[str | None, str]] = ()
    """The id and the tool of each call that those messages have now."""
    subgraph: str | None = None
    """Names all the calls of this tool that would be abandoned if subgraphs were started again now."""
    abandoned: Sequence[str] = ()
    """The same, from each time that they were."""
    step: Step | None = None


@dataclass(frozen=True)
class Preempted:
    """The call must not be made, because the one that it replaces may have run."""

    batch_id: str
    content: str


async def note_paused(fleet: AsyncFleet, place: Place, batch_id: str) -> None:
    for name in filter(None, (place.name, place.visit, place.subgraph)):
        await fleet.ledger.bookmarks.add(name, batch_id, fleet.settings.key_retention)
    if step := place.step:
        entry = f"{batch_id}:{step.checkpoint}"
        await fleet.ledger.bookmarks.add(step.thread, entry, fleet.settings.key_retention)


async def withdraw_left_behind(
    fleet: AsyncFleet, step: Step, saved: Callable[[str], Awaitable[object]]
) -> None:
    """Withdraw the calls that wait in the thread's other steps. `saved` finds a checkpoint of the thread."""
    for entry in await fleet.ledger.bookmarks.batches(step.thread, _MOST_AT_A_PLACE):
        batch_id, _, checkpoint = entry.partition(":")
        if checkpoint == step.checkpoint:
            continue
        if await fleet.approvals.pending(batch_id=batch_id):
            if not await saved(checkpoint):
                continue  # Another application has a thread of the same name.
            await _withdraw(fleet, batch_id)
        await fleet.ledger.bookmarks.remove(step.thread, entry)


async def take_place(fleet: AsyncFleet, place: Place, key: str) -> str | Preempted:
    """Withdraw the calls that this one replaces. Returns the key under which to make it."""
    bookmarks = fleet.ledger.bookmarks
    if place.is_revisited and place.visit:
        await _withdraw_dropped(fleet, place.visit, place.asked)
    earlier = list(await bookmarks.batches(place.name, _MOST_AT_A_PLACE)) if place.is_revisited else []
    abandoned = [
        (name, each) for name in place.abandoned for each in await bookmarks.batches(name, _MOST_AT_A_PLACE)
    ]
    if not (earlier or abandoned):
        return key
    while batch_id := await fleet.ledger.batches.find_key(key):
        if not await _was_superseded(fleet, batch_id):
            return key  # A replay replaces nothing.
        key = replay_key(key)  # The change was undone, so the first arguments are asked for anew.
    for batch_id in earlier or await _inherit(fleet, place, abandoned):
        if await _call_id(fleet, batch_id) in place.neighbours:
            continue
        if (told := await _withdraw(fleet, batch_id)) is not None:
            if place.subgraph:  # It stands for this call, also if subgraphs start once more.
                await note_paused(fleet, place, batch_id)
            why = "Error: this call did not run, because it replaces one that may have run"
            return Preempted(batch_id, f"{why}. The result of that one: {told}")
        if place.subgraph:
            await bookmarks.remove(place.subgraph, batch_id)
    return key


async def _withdraw_dropped(fleet: AsyncFleet, visit: str, asked: Collection[tuple[str | None, str]]) -> None:
    """No tool is invoked for a call that an update took out, so the calls that are left see to it."""
    for batch_id in await fleet.ledger.bookmarks.batches(visit, _MOST_AT_A_PLACE):
        for approval in await fleet.approvals.pending(batch_id=batch_id):
            if (approval.call_id, provider_name(approval.tool)) not in asked:
                await _withdraw(fleet, batch_id)


async def _inherit(fleet: AsyncFleet, place: Place, abandoned: list[tuple[str, str]]) -> list[str]:
    """Move the oldest abandoned call to this place. Calls that come at once each get another."""
    for name, batch_id in abandoned:
        if await fleet.ledger.bookmarks.remove(name, batch_id):
            await fleet.ledger.bookmarks.add(place.name, batch_id, fleet.settings.key_retention)
            return [batch_id]
    return []


async def _call_id(fleet: AsyncFleet, batch_id: str) -> str | None:
    """From its approval, which outlives the batch."""
    found = await fleet.approvals.pending(batch_id=batch_id) or await fleet.approvals.history(
        batch_id=batch_id
    )
    return found[0].call_id if found else None


async def _withdraw(fleet: AsyncFleet, batch_id: str) -> str | None:
    """As `withdraw_unless_approved`. The call is then resolved, so that no operator replays it."""
    if (told := await withdraw_unless_approved(fleet, batch_id)) is not None:
        return told
    with suppress(CallNotFound):
        failed = await fleet.call(batch_id, 0)
        if failed.replayed_as:
            return await _withdraw(fleet, failed.replayed_as)
        resolution = Resolution(_AGENT, "An update replaced the call.", await fleet.ledger.server.time())
        await fleet.ledger.operations.mark_resolved(batch_id, 0, failed.tool, resolution)
    return None


async def _was_superseded(fleet: AsyncFleet, batch_id: str) -> bool:
    handled = await find_handled(fleet, batch_id)
    return bool(handled and handled.resolution and handled.resolution.by == _AGENT)
