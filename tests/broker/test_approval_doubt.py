import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.finance import ask, payment
from tests.processes import RedisServer, Site, wait_until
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
            with pytest.raises(ApprovalConflict, match="may have been approved and run already"):
                old.approve(by="desk-1")
            assert unwanted.deny(by="desk-1").status == "denied"
            refused = site.cli("approvals", "approve", old.id)
            assert (refused.returncode, "confirm" in refused.stderr) == (5, True)
            assert site.cli("approvals", "approve", old.id, "--confirm").returncode == 0
            assert (batch.wait(30)[0].status, site.entries()) == ("ok", ["pay A 200", "pay A 500"])
    finally:
        server.kill()


def test_a_decision_is_answered_only_once_the_replica_has_it(tmp_path, request):
    primary = RedisServer(tmp_path / "primary", "--repl-diskless-sync-delay", 0)
    request.addfinalizer(primary.kill)
    replica = RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", primary.port)
    request.addfinalizer(replica.kill)
    wait_until(lambda: primary.client.wait(1, 100) and replica.client.info()["master_link_status"] == "up")
    with closing(Site(primary.url, tmp_path)) as site, ThreadPoolExecutor() as pool:
        worker = site.worker("tests.finance:tools", runners=1, replica_wait=600)
        fleet = site.fleet(replica_wait=600, connect_timeout=60)
        _, approval = ask(fleet, payment(500))
        worker.stop()
        replica.process.send_signal(signal.SIGSTOP)
        try:
            deciding = pool.submit(approval.approve, by="desk-1")
            clients = primary.client.client_list
            wait_until(lambda: any(each["cmd"] == "wait" and "b" in each["flags"] for each in clients()))
            assert not deciding.done()
        finally:
            replica.process.send_signal(signal.SIGCONT)
        assert deciding.result(60).status == "approved"
        assert replica.client.hget(f"{site.namespace}:approval:{approval.id}", "status") == "approved"
