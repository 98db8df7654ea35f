"""What a trial is, and how a row of a table compares trials."""

from dataclasses import dataclass, field, fields

from benchmarks.load import Load


def _differences(record):
    """The fields that are not at their defaults, as text."""
    values = ((each, getattr(record, each.name)) for each in fields(record))
    return [f"{each.name}={value}" for each, value in values if value != each.default]


@dataclass(frozen=True)
class Setup:
    """What has to be started. Trials with the same set-up share one start."""

    system: str
    workers: int = 1
    registry: str = "registry"
    """Which tools a toolfleet worker serves: a name in `fleet_tools`."""
    delay: float = 0
    """Seconds that a round trip to Redis takes longer."""
    replica: bool = False


@dataclass(frozen=True)
class Trial:
    setup: Setup
    load: Load
    beside: str = ""
    """What else runs, for this trial alone: a name in `Stage.beside`."""
    paced_by: tuple["Trial", ...] = ()
    """With these, batches arrive at half the rate of the fastest of them, however soon they are answered."""

    @property
    def key(self):
        """Its name in the file of samples."""
        extras = [self.beside] * bool(self.beside) + ["paced"] * bool(self.paced_by)
        return " ".join([*_differences(self.setup), *_differences(self.load), *extras])


@dataclass(frozen=True)
class Figure:
    """A number that is read from a trial's sample."""

    name: str
    unit: str
    higher_is_better: bool = False
    less: float = 0
    per: float = 1

    def of(self, sample):
        return (sample[self.name] - self.less) / self.per

    def times_better(self, one, other):
        return one / other if self.higher_is_better else other / one


RATE, P50, P99 = Figure("rate", "calls/s", higher_is_better=True), Figure("p50", "ms"), Figure("p99", "ms")
REDIS_CPU = Figure("redis cpu", "µs of Redis's CPU a call")


@dataclass(frozen=True)
class Row:
    """`target` is how many times better than the best of `others` toolfleet should be.

    Each of `others` is a fixed number, or a list of trials of which the best counts.
    """

    key: str
    title: str
    ours: Trial
    others: dict[str, list[Trial] | float] = field(default_factory=dict)
    target: float | None = None
    figure: Figure = RATE

    @property
    def rivals(self):
        return [trial for other in self.others.values() if isinstance(other, list) for trial in other]

    @property
    def trials(self):
        return [*self.ours.paced_by, self.ours, *self.rivals]
