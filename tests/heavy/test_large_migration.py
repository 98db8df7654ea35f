"""Migrating 100,000 approvals that the released toolfleet stored takes many short scripts."""

from contextlib import closing

import pytest

from tests.broker.ledger.old_site import OldSite

APPROVALS = 100_000


@pytest.mark.timeout(600)
def test_no_script_does_more_than_a_page(tmp_path, capsys):
    with closing(OldSite(tmp_path)) as site:
        client, old = site.redis.client, site.old_worker(lease=60)
        site.old_producer("many_approvals", APPROVALS=str(APPROVALS))
        site.kill_old_worker(old)
        client.config_resetstat()
        client.config_set("slowlog-log-slower-than", 1000)
        client.config_set("slowlog-max-len", 100_000)
        client.slowlog_reset()

        fleet = site.fleet(connect_timeout=30)
        assert fleet.approvals.count() == APPROVALS

        counts = {name: each["calls"] for name, each in client.info("commandstats").items()}
        scripts = counts["cmdstat_evalsha"]
        assert scripts > 1000 and sum(counts.values()) / scripts < 1000
        (oldest,) = fleet.approvals.pending(limit=1)
        assert oldest.deny(by="desk-1").status == "denied"
        longest = max((entry["duration"] for entry in client.slowlog_get(100_000)), default=0)
        with capsys.disabled():
            print(f"\n{scripts} scripts; the longest took {longest / 1000:.1f} ms")
