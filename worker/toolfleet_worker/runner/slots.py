"""How many more calls a worker may take, of each kind."""

from toolfleet_broker.ledger.records import CALLS, SOLO
from toolfleet_broker.settings import Settings
from toolfleet_registry.tools.base import BaseTool

ERRAND_SLOTS = 128


def slot_for(tool: BaseTool, lane: str = CALLS) -> str:
    """The kind of slot that a call from this lane takes."""
    if lane[0] != CALLS:
        return "solo" if lane[0] == SOLO else "errands"
    return "children" if tool.policy.process else "slots" if tool.stoppable else "threads"


class Slots:
    """Every call takes one of `slots`, and some a scarcer kind too. The fleet's errands have their own."""

    def __init__(self, settings: Settings) -> None:
        self.free = {
            "slots": settings.concurrency,
            "threads": settings.threads,
            "children": settings.processes,
        }
        self.free |= {"solo": 1, "errands": ERRAND_SLOTS}

    def change(self, kind: str, by: int) -> None:
        self.free[kind] += by
        if kind not in ("slots", "errands"):
            self.free["slots"] += by
