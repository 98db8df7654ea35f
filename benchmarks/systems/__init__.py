"""The systems under test, one module each.

A module has `connect()`, which gives `run(work, values) -> values`, a coroutine function or a blocking one.
The work is named as in `benchmarks.work`. `benchmarks.commands` starts each system's worker.
"""

import os

URL, API = os.environ["BENCH_REDIS"], os.environ["BENCH_API"]
"""The servers that the stage started."""
SLOTS = 256
"""How many calls a peer's async worker runs at once: all that a trial has in flight."""
POLL = 0.002
"""How often a peer that has to poll does so."""
