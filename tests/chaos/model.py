"""What the ledger should hold, in plain Python. It knows nothing of keys, lanes or chunks."""

from dataclasses import dataclass, field

from toolfleet_registry.limits import MAX_CRASHES

LIMIT = 2
"""How many calls of the tool `limited` may be held at once."""


@dataclass(eq=False)
class Call:
    tool: str
    state: str = "queued"
    """`queued`, `claimed`, `running`, `retrying`, `awaiting_approval`, or a result's status."""
    hold: tuple[str, str] | None = None
    """The worker and the claim's number. A cancelled call is held until its worker lets go."""
    attempts: int = 0
    crashes: int = 0
    approved: bool = False

    @property
    def is_open(self):
        return self.state in ("queued", "claimed", "running", "retrying", "awaiting_approval")


@dataclass
class Model:
    batches: dict[str, list[Call]] = field(default_factory=dict)

    def calls(self):
        return [call for batch in self.batches.values() for call in batch]

    def claim(self, call, hold):
        assert call.state == "queued" and call.hold is None
        assert call.tool != "limited" or self._has_room()
        call.state, call.hold = "claimed" if call.tool == "gated" else "running", hold

    def claimable(self):
        return [c for c in self.calls() if c.state == "queued" and (c.tool != "limited" or self._has_room())]

    def _has_room(self):
        return sum(call.tool == "limited" and call.hold is not None for call in self.calls()) < LIMIT

    def report(self, call, hold, kind):
        """Returns whether the report counts."""
        if call.hold != hold:
            return False
        if kind != "begin":
            call.hold = None
        if not call.is_open:
            return False
        call.attempts += kind in ("ok", "retry")
        states = {"begin": "running", "release": "queued", "park": "awaiting_approval", "retry": "retrying"}
        call.state = states.get(kind, kind)
        return True

    def crash(self, worker):
        for call in self.calls():
            if call.hold and call.hold[0] == worker:
                call.hold = None
                if call.is_open:
                    call.crashes += 1
                    call.attempts += call.state == "running"
                    safe = call.state == "claimed" or call.tool == "again"
                    call.state = "queued" if safe and call.crashes < MAX_CRASHES else "lost"

    def decide(self, call, approve):
        """Returns whether the decision counts."""
        if call.state != "awaiting_approval":
            return False
        call.state, call.approved = "queued" if approve else "denied", approve
        return True

    def cancel(self, batch):
        for call in self.batches[batch]:
            if call.is_open:
                call.attempts += call.state == "running"
                call.state = "cancelled"

    def pass_time(self):
        """Every back-off ends and every approval expires."""
        for call in self.calls():
            call.state = {"retrying": "queued", "awaiting_approval": "denied"}.get(call.state, call.state)
