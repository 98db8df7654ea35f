"""`toolfleet demo`."""

import sys
from typing import TYPE_CHECKING

from toolfleet.cli.progress import follow, print_results
from toolfleet.cli.run import ask_person, decide_here

if TYPE_CHECKING:
    from toolfleet import Approval


def demo() -> None:
    """Run a batch through a private Redis and a real Celery worker."""
    from toolfleet import Fleet
    from toolfleet.demo_shop import CALLS, registry

    with Fleet.local(registry) as fleet:
        print(
            f"Running {len(CALLS)} calls at once on a Celery worker. One fails and is retried, one times out,"
        )
        print("and the refund over 100 waits for approval.\n", flush=True)
        batch = fleet.submit(CALLS, identity="customer-7")
        follow(batch, until=lambda status: not {"queued", "running", "retrying"} & status.counts.keys())
        print("The other calls are done. The refund waits in Redis, and holds no worker slot.", flush=True)
        results = decide_here(fleet, batch, ask_person if sys.stdin.isatty() else _release)
    print()
    print_results(results)


def _release(approval: "Approval") -> None:
    approval.approve(by="demo")
    print(f"There is no terminal to ask on, so a consumer approved {approval.tool} {approval.arguments}.")
