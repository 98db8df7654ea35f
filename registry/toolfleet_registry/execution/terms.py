"""What a call runs under, and what its earlier attempts came to."""

import msgspec

from toolfleet_registry.execution.gate import Grant
from toolfleet_registry.execution.outcomes import Outcome, back_off
from toolfleet_registry.limits import MAX_RESULT_BYTES
from toolfleet_registry.tools.approvers import Approver, is_gate
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.policy import Policy


class History(msgspec.Struct, frozen=True, gc=False):
    """The count of a call's attempts so far, the same in process and on a fleet."""

    attempts: int = 0
    crashes: int = 0
    cleared: str | None = None
    """The digest of the arguments that passed the gate, which a retry need not judge again."""
    harmless: int = 0
    """The attempts that are known to have had no effect."""

    @property
    def may_have_acted(self) -> bool:
        return self.attempts > self.harmless

    def after(self, outcome: Outcome) -> "History":
        cleared = None if outcome.status == "paused" else outcome.digest or self.cleared
        attempts, crashes = self.attempts + outcome.ran, self.crashes + outcome.crashed
        return History(attempts, crashes, cleared, self.harmless + outcome.harmless)


class Terms(msgspec.Struct, frozen=True):
    """A tool's policy, with the batch's options where it is silent."""

    timeout: float | None = None
    retries: int = 0
    """How often the call may run again after it failed."""
    own_retries: int = 0
    """The tool's own, which alone cover a run that was cut off."""
    idempotent: bool = False
    approver: Approver = None
    """The batch's."""
    max_result_bytes: int = MAX_RESULT_BYTES

    @classmethod
    def of(
        cls,
        policy: Policy,
        timeout: float | None,
        retries: int,
        approver: Approver,
        max_result_bytes: int = MAX_RESULT_BYTES,
    ) -> "Terms":
        if policy.retries is not None or is_gate(approver) or is_gate(policy.approver):
            retries = policy.retries or 0  # One approval covers one run, unless the tool allows more.
        timeout = timeout if policy.timeout is None else policy.timeout
        return cls(timeout, retries, policy.retries or 0, policy.idempotent, approver, max_result_bytes)

    def retry_in(self, history: History) -> float | None:
        """The back-off after the present attempt fails, if another may follow."""
        return back_off(history.attempts + 1) if history.attempts < self.retries else None

    def may_repeat(self, history: History) -> bool:
        """Whether the present attempt may be cut off and run again."""
        return self.idempotent or history.attempts < self.own_retries


def prepares(tool: BaseTool) -> bool:
    """Whether something that can take time decides if and how the tool's body runs."""
    policy = tool.policy
    return bool(tool.conditions or policy.auth or policy.unique_by or is_gate(policy.approver))


def needs_preparing(tool: BaseTool, grant: Grant | None) -> bool:
    return bool(grant or tool.policy.process or prepares(tool))
