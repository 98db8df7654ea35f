"""How many calls of a sync tool one exchange may claim.

A process computes on one core, however many threads it has. So a runner takes only about as much CPU work
as it can do at once, and the rest of a batch goes to other runners and other workers.
"""

CPU_AN_EXCHANGE = 0.02
_MOST_TOOLS = 64


class Pacing:
    def __init__(self) -> None:
        self.shares: dict[str, int] = {}
        """For the tools that ran here lately. Any other gets one call an exchange."""
        self._cpu: dict[str, float] = {}

    def note(self, tool: str, cpu_seconds: float) -> None:
        """One heavy call slows its tool at once, and it takes several light ones to speed it up again."""
        estimate = max(cpu_seconds, 0.75 * self._cpu.pop(tool, 0), 1e-5)
        self._cpu[tool], self.shares[tool] = estimate, max(1, int(CPU_AN_EXCHANGE / estimate))
        if len(self._cpu) > _MOST_TOOLS:
            oldest = next(iter(self._cpu))
            del self._cpu[oldest], self.shares[oldest]
