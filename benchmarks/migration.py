"""How long it takes to migrate the pending approvals that the last release stored."""

import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.commands import ROOT, LeftOut
from benchmarks.interfaces import expect
from tests.broker.ledger.old_site import OldSite
from tests.released import COMMIT


def measure_migration(stage, brief):
    if subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True).returncode:
        raise LeftOut("The migration is left out: it needs the last release in git's history.")
    return _migrate(1000) | ({} if brief else _migrate(100_000))


def _migrate(approvals):
    with tempfile.TemporaryDirectory() as folder, closing(OldSite(Path(folder))) as site:
        client, old = site.redis.client, site.old_worker(lease=60)
        site.old_producer("many_approvals", APPROVALS=str(approvals))
        site.kill_old_worker(old)
        client.config_set("slowlog-log-slower-than", 200)
        client.config_set("slowlog-max-len", 100_000)
        client.slowlog_reset()
        started = time.perf_counter()
        expect(site.fleet(connect_timeout=60).approvals.count(), approvals)
        taken = time.perf_counter() - started
        longest = max(entry["duration"] for entry in client.slowlog_get(100_000))
    row = f"{approvals:,} pending approvals"
    return {f"{row} | In all, ms": taken * 1000, f"{row} | The longest script, ms": longest / 1000}
