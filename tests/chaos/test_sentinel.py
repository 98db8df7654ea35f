"""Failover. Replication is asynchronous, so the new primary may lack the old one's last writes."""

import subprocess

import pytest

from tests.chaos.proxy import Proxy
from tests.chaos.rig import Rig
from tests.processes import RedisServer, wait_until
from toolfleet import BatchNotFound


class Sentinel(RedisServer):
    """`options` are lines of its configuration."""

    def start(self):
        self.folder.mkdir()
        config = self.folder / "sentinel.conf"
        config.write_text("\n".join(["bind 127.0.0.1", f"port {self.port}", *self.options, ""]))
        command = ["redis-server", config, "--sentinel"]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=self.folder)
        wait_until(self._answers, what="Sentinel to start")


@pytest.fixture
def rig(tmp_path, request):
    """`rig.replica` follows the primary through `rig.replication`, which a test can cut."""

    def start(kind, name, *options):
        server = kind(tmp_path / name, *options)
        request.addfinalizer(server.kill)
        return server

    primary = start(RedisServer, "primary", "--repl-diskless-sync-delay", 0)
    replica = start(RedisServer, "replica", "--replicaof", "127.0.0.1", primary.port)
    wait_until(lambda: replica.client.info()["master_link_status"] == "up")
    watch = (
        f"sentinel monitor main 127.0.0.1 {primary.port} 1",
        "sentinel down-after-milliseconds main 2000",
    )
    sentinel = start(Sentinel, "sentinel", *watch)
    wait_until(
        lambda: any(it["master-link-status"] == "ok" for it in sentinel.client.sentinel_slaves("main"))
    )
    # The first address answers nothing, like a sentinel that is down.
    down = start(RedisServer, "down")
    down.kill()
    url = f"sentinel://127.0.0.1:{down.port},127.0.0.1:{sentinel.port}/main/0"
    with Rig(tmp_path, redis=primary, url=url) as rig:
        rig.replica, rig.replication, rig.sentinel = replica, Proxy(primary.port), sentinel
        request.addfinalizer(rig.replication.close)
        yield rig


def replicate(rig):
    """Wait until the replica has all that the primary has now."""
    offset = rig.redis.client.info()["master_repl_offset"]
    rig.until(lambda: rig.replica.client.info()["slave_repl_offset"] >= offset, "the replica")


def stop_replicating(rig):
    rig.replica.client.replicaof("127.0.0.1", rig.replication.port)
    rig.until(lambda: rig.replica.client.info()["master_link_status"] == "up", "the replica")
    replicate(rig)
    rig.replication.cut()


def fail_over(rig):
    rig.redis.kill()
    rig.replication.drop()
    rig.redis = rig.replica
    rig.until(lambda: rig.redis.client.info()["role"] == "master", "the failover")


def test_the_fleet_carries_on_through_a_failover(rig):
    rig.worker(), rig.worker()
    held = rig.hold("once", "again", "unstarted", then=True)
    rig.load.start()
    rig.carry_on()
    rig.redis.client.client_pause(60_000, all=False)  # Holds writes, so that the replica misses none.
    replicate(rig)
    fail_over(rig)
    rig.carry_on()
    rig.release()
    assert rig.statuses(held) == ["ok"] * 3
    call = rig.load.call("once")
    assert rig.fleet.signature(call).delay().get(timeout=60)["status"] == "ok"
    rig.check()


def test_everything_leaves_a_primary_that_is_demoted_but_still_up(rig):
    worker, old = rig.worker(), rig.redis
    assert rig.statuses(rig.load.send([rig.load.call("once")])) == ["ok"]
    replicate(rig)
    rig.sentinel.client.sentinel_failover("main")
    rig.until(lambda: old.client.info()["role"] == "slave", "the demotion")
    rig.redis = rig.replica
    rig.harmed.add(worker.pid)
    rig.load.start()
    rig.carry_on()
    assert rig.fleet.signature(rig.load.call("once")).delay().get(timeout=60)["status"] == "ok"
    rig.check()
    assert worker.process.poll() is None


def test_an_approval_whose_decision_the_replica_never_got_is_asked_again(rig):
    rig.worker()
    batch = rig.fleet.submit([rig.load.call("gated", amount=502)])
    (approval,) = rig.until(rig.fleet.approvals.pending, "the approval")
    stop_replicating(rig)
    approval.approve(by="desk")
    assert batch.wait(30)[0].ok
    fail_over(rig)
    patient = rig.site.fleet(connect_timeout=30)
    (again,) = patient.approvals.pending()
    again.approve(by="desk")
    assert (again.id, patient.batch(batch.id).wait(60)[0].status) == (approval.id, "ok")
    assert len(rig.journal.find("start")) == 2


def test_a_batch_that_the_replica_never_got_is_an_error_for_its_waiter(rig):
    rig.worker()
    stop_replicating(rig)
    gone = rig.hold("once", "again")
    fail_over(rig)
    rig.until(lambda: gone.ended, "the waiter to notice")
    assert isinstance(gone.error, BatchNotFound)
    assert rig.statuses(rig.load.send([rig.load.call("once")])) == ["ok"]


def test_a_call_whose_result_the_replica_never_got_still_ends(rig):
    rig.worker()
    other_latch = rig.site.folder / "other"
    calls = [rig.load.call("again", until=str(latch)) for latch in (rig.latch, other_latch)]
    batch = rig.fleet.submit(calls)
    rig.until(lambda: len(rig.journal.find("start")) == 2, "the starts")
    stop_replicating(rig)
    rig.release()
    rig.until(lambda: batch.status().counts.get("ok"), "the first result")
    fail_over(rig)
    other_latch.touch()
    assert [result.status for result in batch.wait(30 + rig.lease)] == ["ok", "ok"]


def test_a_call_whose_claim_the_replica_never_got_runs_again_and_ends(rig):
    worker = rig.worker(concurrency=2)
    first_latch = rig.site.folder / "first"
    rig.fleet.submit([rig.load.call("again", until=str(first_latch)) for _ in range(2)])
    rig.until(lambda: len(rig.journal.find("start")) == 2, "the slots to fill")
    call = rig.load.call("once", until=rig.latch)
    batch = rig.fleet.submit([call])
    stop_replicating(rig)
    first_latch.touch()
    rig.until(lambda: rig.journal.find("start", [call["id"]]), "the claim")
    fail_over(rig)
    rig.until(lambda: len(rig.journal.find("start", [call["id"]])) == 2, "the second run")
    rig.release()
    assert [result.status for result in batch.wait(30 + rig.lease)] == ["ok"]
    assert worker.process.poll() is None


def test_a_reader_that_saw_results_the_replica_never_got_still_gets_one_for_each_call(rig):
    worker, latches = rig.worker(), [rig.site.folder / name for name in "ab"]
    batch = rig.fleet.submit([rig.load.call("again", until=str(latch)) for latch in latches])
    rig.until(lambda: len(rig.journal.find("start")) == 2, "the starts")
    stop_replicating(rig)
    latches[0].touch()
    stream = batch.as_completed(40 + rig.lease)
    assert next(stream).index == 0
    rig.kill(worker)
    fail_over(rig)
    # This time the other call ends first.
    latches[0].rename(latches[1])
    rig.worker()
    rig.until(lambda: batch.status().counts.get("ok"), "the other result")
    latches[0].touch()
    assert [result.index for result in stream] == [1]
