"""How many more calls a worker may take, of each kind."""

from toolfleet_broker.ledger.runners import INTERNAL, SUSPECTS, TOTAL
from toolfleet_broker.settings import Settings
from toolfleet_registry.tools.base import BaseTool

INTERNAL_SLOTS = 128


def slot_for(tool: BaseTool) -> str:
    return "children" if tool.policy.process else "tasks" if tool.stoppable else "threads"


class Slots:
    """Every call takes one of `TOTAL` and one of its own kind. The fleet's internal work has its own."""

    def __init__(self, settings: Settings) -> None:
        self.free = {TOTAL: settings.concurrency, SUSPECTS: 1, INTERNAL: INTERNAL_SLOTS}
        self.free |= {
            "tasks": settings.concurrency,
            "threads": settings.threads,
            "children": settings.processes,
        }

    def change(self, kind: str, by: int) -> None:
        self.free[kind] += by
        if kind != INTERNAL:
            self.free[TOTAL] += by
