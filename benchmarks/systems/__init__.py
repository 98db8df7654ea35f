"""The systems under test, one module each.

A module has `command(slots)`, which starts one worker with room for that many calls at once, and
`connect()`, which gives `run(tool, values) -> values`, a coroutine function or a blocking one.
The tools are `echo`, which returns its value, and `nap`, which first waits 100 ms.
"""

import os

URL = os.environ.get("BENCH_REDIS", "redis://127.0.0.1:6379/0")
API = os.environ.get("BENCH_API", "http://127.0.0.1:1")
NAP = 0.1
POLL = 0.002
"""How often a peer that has to poll does so."""
