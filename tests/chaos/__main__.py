"""The random run, at default settings: `python -m tests.chaos --seed 1`."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.checker import COSTS, KINDS
from tests.chaos.phases import PHASES, storm_of
from tests.chaos.rig import DEFAULTS


def run(name, scale, seed):
    """Prints a phase's figures, and returns them."""
    folder, began = Path(tempfile.mkdtemp(prefix=f"toolfleet-chaos-{name}-")), time.monotonic()
    print(f"\n== {name}, seed {seed}. Logs and the journal are in {folder}, and stay if it fails", flush=True)
    with storm_of(PHASES[name].scaled(scale), folder, DEFAULTS, seed) as storm:
        rig = storm.rig
        checker, batches = rig.verdict(), rig.load.batches + rig.chords.sent
        decisions = Counter(approval.status for approval in rig.fleet.approvals.history(limit=None))
    results = [result for sent in batches for result in sent.results or ()]
    print(f"{time.monotonic() - began:.0f} s; faults: {dict(storm.done.most_common())}")
    print(f"results: {dict(Counter(result.status for result in results))}; approvals: {dict(decisions)}")
    print(
        f"{sum('then' in sent.options for sent in batches)} batches with `then`,",
        f"{len(rig.chords.sent)} stock chords,",
        f"{sum(bool(result.duplicate_of) for result in results)} repeats answered by unique_by",
    )
    figures = checker.costs + Counter({kind: len(found) for kind, found in checker.problems.items()})
    figures.update(calls=sum(len(sent.calls) for sent in batches), faults=storm.done.total())
    show(figures)
    if found := [f"{kind}: {each}\n" for kind, all_found in checker.problems.items() for each in all_found]:
        (folder / "problems").write_text("".join(found))
        print(f"each problem is described in {folder / 'problems'}")
    else:
        shutil.rmtree(folder)
    return figures


def show(figures):
    print(f"{figures['calls']:>7} calls through {figures['faults']} faults")
    for kind, meaning in (KINDS | COSTS).items():
        if kind in KINDS or figures[kind]:
            print(f"{figures[kind]:>7} {meaning}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--only", choices=PHASES, help="run one phase")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of faults")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    total = sum(
        (run(name, args.scale, args.seed) for name in ([args.only] if args.only else PHASES)), Counter()
    )
    if not args.only:
        print("\n== in all")
        show(total)
    return any(total[kind] for kind in KINDS)


if __name__ == "__main__":
    sys.exit(main())
