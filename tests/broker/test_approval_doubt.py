from contextlib import closing

import pytest

from tests.finance import ask, payment
from tests.processes import RedisServer, Site
from toolfleet import ApprovalConflict


def test_an_approval_that_redis_may_have_forgotten_needs_a_persons_confirmation(tmp_path):
    server = RedisServer(tmp_path / "redis")
    try:
        with closing(Site(server.url, tmp_path)) as site:
            worker, fleet = site.worker("tests.finance:tools"), site.fleet()
            (batch, old), (_, unwanted) = ask(fleet, payment(500)), ask(fleet, payment(600))
            paid, remembered = ask(fleet, payment(200), session_id="chat-1")
            remembered.approve(by="desk-1", remember=True)
            paid.wait(30)
            worker.stop()
            server.client.save()
            fleet.approvals.revoke(remembered.id, by="desk-1")
            server.kill()
            server.start()
            site.worker("tests.finance:tools")
            _, new = ask(fleet, payment(700), session_id="chat-1")
            assert fleet.approvals.permissions() == []

            assert [each.in_doubt for each in fleet.approvals.pending()] == [True, True, False]
            assert [each.id for each in fleet.approvals.consume(timeout=0)] == [new.id]
            with pytest.raises(ApprovalConflict, match="may have been denied, or approved and run"):
                old.approve(by="desk-1")
            assert unwanted.deny(by="desk-1").status == "denied"
            refused = site.cli("approvals", "approve", old.id)
            assert (refused.returncode, "confirm" in refused.stderr) == (5, True)
            assert site.cli("approvals", "approve", old.id, "--confirm").returncode == 0
            assert (batch.wait(30)[0].status, site.entries()) == ("ok", ["pay A 200", "pay A 500"])
    finally:
        server.kill()
