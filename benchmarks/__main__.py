"""Measures toolfleet beside its peers, on one Redis, and prints the tables of docs/performance.md."""

import argparse
import sys
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

from benchmarks.footprint import measure_footprint
from benchmarks.plan import ALONE, COMPARED
from benchmarks.report import Report, number, spread, table
from benchmarks.stage import Stage


def measure(stage, trial):
    """Each trial gets an empty Redis and a new worker."""
    beside = {
        "": nullcontext,
        "fsync": nullcontext,
        "gateway": stage.gateway,
        "celery": lambda: stage.worker("celery_chord", role="body"),
    }
    with (
        stage.synced_to_disk() if trial.beside == "fsync" else nullcontext(),
        stage.worker(trial.system, trial.slots),
        beside[trial.beside](),
    ):
        return stage.load(trial.system, **dict(trial.load))


def main():
    keys = [*dict.fromkeys(row.key for row in COMPARED + ALONE), "footprint"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=keys, default=keys, help="these rows")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="draw the first row into this SVG file")
    options = parser.parse_args()
    compared, alone = ([row for row in rows if row.key in options.only] for rows in (COMPARED, ALONE))
    if options.rounds < 1 or (options.chart and not compared):
        parser.error("give at least one round, and for a chart a row with peers")
    trials = dict.fromkeys(trial for row in compared + alone for trial in (row.ours, *row.others.values()))
    samples, footprint = defaultdict(list), defaultdict(list)
    with Stage() as stage:
        for turn in range(1, options.rounds + 1):
            for trial in trials:
                samples[trial].append(sample := measure(stage, trial))
                figures = ", ".join(f"{name} {number(value)}" for name, value in sample.items())
                print(f"round {turn}: {trial.system} {dict(trial.load)} {figures}", file=sys.stderr)
            for title, value in (measure_footprint(stage) if "footprint" in options.only else {}).items():
                footprint[title].append(value)
    report = Report(samples)
    if compared:
        print(report.compared(compared), end="\n\n")
    if costed := [row for row in compared if row.key in ("eights", "ones")] + alone:
        print(report.costs(costed), end="\n\n")
    if footprint:
        print(table(["Figure", "Median"], [[title, spread(values)] for title, values in footprint.items()]))
    if options.chart:
        options.chart.write_text(report.chart(compared[0]))


main()
