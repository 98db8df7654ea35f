"""All that a run measured, kept in a JSON file."""

import json
from dataclasses import asdict, dataclass, field
from statistics import median


@dataclass
class Samples:
    machine: str = ""
    trials: dict[str, list[dict]] = field(default_factory=dict)
    """A sample for each round, by the trial's key."""
    surveys: dict[str, list[dict]] = field(default_factory=dict)
    """For each round the figures by their titles, by the survey's name."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why a trial or a survey was left out, or failed."""

    @classmethod
    def read(cls, path):
        return cls(**json.loads(path.read_text()))

    def write(self, path):
        draft = path.with_name(path.name + ".new")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    def forget(self, keys):
        for key in keys:
            for kept in (self.trials, self.surveys, self.problems):
                kept.pop(key, None)

    def tried(self, trial):
        return trial.key in self.trials or trial.key in self.problems

    def values(self, trial, figure):
        return [figure.of(sample) for sample in self.trials.get(trial.key, [])]

    def median(self, trial, figure):
        return median(self.values(trial, figure))

    def best(self, trials, figure):
        """The trial with the best median, or None if none has a sample."""
        measured = [trial for trial in trials if trial.key in self.trials]
        choose = max if figure.higher_is_better else min
        return choose(measured, key=lambda trial: self.median(trial, figure), default=None)
