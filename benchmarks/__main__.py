"""Measures toolfleet beside its peers, and prints the tables of docs/performance.md."""

import argparse
import os
import platform
import re
import subprocess
from pathlib import Path

from benchmarks.commands import ROOT
from benchmarks.footprint import measure_footprint
from benchmarks.migration import measure_migration
from benchmarks.operations import measure_operations
from benchmarks.plan import HEADLINE, ROWS
from benchmarks.report import Report, fill
from benchmarks.rounds import Rounds
from benchmarks.samples import Samples
from benchmarks.search import measure_search
from benchmarks.stage import Stage

# A survey starts what it needs, and gives several figures. The heavy ones run once, after the rounds.
LIGHT_SURVEYS = {"footprint": measure_footprint, "operations": measure_operations}
HEAVY_SURVEYS = {"search": measure_search, "migration": measure_migration}
SURVEYS = LIGHT_SURVEYS | HEAVY_SURVEYS


def read_options():
    keys = [*dict.fromkeys(row.key for row in ROWS), *SURVEYS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=keys, help="measure these rows again, and keep the file's other samples")
    add("--rounds", type=int, default=3, help="0 measures nothing, and prints the file's tables")
    add("--samples", type=Path, default=ROOT / "benchmarks/samples.json", help="the JSON file of samples")
    add("--publish", type=Path, metavar="PAGE", help="fill this page's tables, and draw the chart beside it")
    add("--brief", action="store_true", help="only try that each measurement works, and keep no samples")
    options = parser.parse_args()
    if options.rounds < 0:
        parser.error("--rounds can't be negative")
    if not options.rounds and not options.samples.exists():
        parser.error(f"there are no samples at {options.samples}")
    if options.publish and (options.brief or not options.publish.is_file()):
        parser.error("--publish needs a page that exists, and a run that is not --brief")
    options.rounds = 1 if options.brief else options.rounds
    options.merge = bool(options.only) and options.samples.exists() and not options.brief
    options.only = options.only or keys
    return options


def describe_run(rounds):
    redis = re.search(r"v=(\S+)", subprocess.check_output(["redis-server", "--version"], text=True))[1]
    return (
        f"Measured in {rounds} round{'s' * (rounds > 1)} on {os.cpu_count()} cores ({platform.machine()}), "
        f"with Python {platform.python_version()} and Redis {redis}."
    )


def measure(options):
    rows = [row for row in ROWS if row.key in options.only]
    samples = Samples.read(options.samples) if options.merge else Samples(describe_run(options.rounds))
    samples.forget([*options.only, *(trial.key for row in rows for trial in row.trials)])
    with Stage() as stage:
        path = stage.folder / "samples.json" if options.brief else options.samples
        rounds = Rounds(stage, samples, path, options.brief)

        def run_surveys(surveys):
            for name, survey in surveys.items():
                if name in options.only:
                    rounds.run_survey(name, survey)

        for _ in range(options.rounds):
            rounds.run_trials(rows)
            run_surveys(LIGHT_SURVEYS)
        run_surveys(HEAVY_SURVEYS)
    return samples


def main():
    options = read_options()
    samples = measure(options) if options.rounds else Samples.read(options.samples)
    report = Report(samples)
    sections = report.sections(SURVEYS)
    print(*filter(None, sections.values()), sep="\n\n")
    if page := options.publish:
        page.write_text(fill(page.read_text(), sections))
        if HEADLINE.ours.key in samples.trials:
            page.with_name("throughput.svg").write_text(report.chart(HEADLINE))


main()
