"""The random run, at default settings: `python -m tests.chaos --calls 100000 --faults 200 --seed 1`."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.checker import KINDS
from tests.chaos.rig import DEFAULTS, Rig
from tests.chaos.storm import Storm


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    for name, default in {"--calls": 100_000, "--faults": 200, "--seed": 1}.items():
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    folder, began = Path(tempfile.mkdtemp(prefix="toolfleet-chaos-")), time.monotonic()
    print(f"seed {args.seed}; logs and the journal are in {folder}, and stay if the run fails", flush=True)
    with Rig(folder, DEFAULTS, args.seed) as rig:
        storm = Storm(rig, args.seed)
        storm.run(args.calls, args.faults)
        problems, batches = rig.problems(), rig.load.batches
        decisions = Counter(approval.status for approval in rig.fleet.approvals.history(limit=None))
    print(f"{rig.load.calls_sent} calls in {len(batches)} batches, {time.monotonic() - began:.0f} s")
    print(f"{storm.done.total()} faults: {dict(storm.done.most_common())}")
    print(f"results: {dict(Counter(result.status for sent in batches for result in sent.results or ()))}")
    print(f"approvals: {dict(decisions)}; bodies: {sum('then' in sent.options for sent in batches)}")
    for kind, meaning in KINDS.items():
        print(f"{len(problems.get(kind, ()))} {meaning}", *problems.get(kind, ())[:5], sep="\n    ")
    if not problems:
        shutil.rmtree(folder)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
