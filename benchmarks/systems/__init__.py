"""The systems under test, one module each.

A module has `command(slots)`, which starts one worker with room for that many calls at once, and
`connect()`, which gives `run(tool, values) -> values`, a coroutine function or a blocking one.
The tools are `echo`, which returns its value, and `nap`, which first waits 100 ms.
"""

import os

URL, API = os.environ["BENCH_REDIS"], os.environ["BENCH_API"]
"""The servers that the stage started."""
NAP = 0.1
POLL = 0.002
"""How often a peer that has to poll does so."""
