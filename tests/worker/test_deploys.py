"""A worker that is told to stop loses nothing."""

import signal

from tests.processes import wait_until
from tests.tools import call
from tests.worker.conftest import TROUBLED


def test_calls_that_may_not_repeat_run_to_their_end_past_the_grace(site):
    leaving, fleet, go = site.worker(TROUBLED, runners=2, grace=0), site.fleet(), site.folder / "go"
    names = ("wait", "wait_sync", "wait_again")
    batch = fleet.submit([call(name, until=str(go)) for name in names], retries=1)
    wait_until(lambda: len(site.entries("wait")) == 3)
    runners = leaving.pids()
    leaving.signal_all(signal.SIGTERM)  # As systemd does.
    wait_until(lambda: batch.status().counts == {"running": 2, "queued": 1})
    later = fleet.submit([call("echo"), call("add", a=1, b=2)])
    go.touch()
    assert leaving.process.wait(30) == 0
    assert later.status().counts == {"queued": 2}

    site.worker(TROUBLED, runners=1)
    ends = [(result.status, result.attempts, result.value in runners) for result in batch.wait(30)]
    assert ends == [("ok", 1, True), ("ok", 1, True), ("ok", 2, False)]
    assert all(result.ok for result in later.wait(30))


def test_a_call_that_may_not_repeat_holds_up_a_shutdown_only_until_its_timeout(site):
    leaving = site.worker(TROUBLED, runners=1, grace=0)
    batch = site.fleet().submit([call("hang")], timeout=1)
    wait_until(lambda: site.entries("hang"))
    assert leaving.stop() == 0
    assert batch.wait(30)[0].status == "timeout"


def test_a_cold_shutdown_ends_calls_at_once_and_says_which_are_lost(site):
    worker = site.worker(TROUBLED, runners=2, lease=3600)
    batch = site.fleet().submit([call(name, until="never") for name in ("wait", "wait_sync", "wait_again")])
    wait_until(lambda: len(site.entries("wait")) == 3)
    worker.process.send_signal(signal.SIGTERM)
    wait_until(lambda: "Warm shutdown" in worker.log)
    worker.stop(signal.SIGQUIT)
    assert batch.status().counts == {"lost": 2, "queued": 1}
    batch.cancel()
    site.worker(TROUBLED, runners=1)  # It clears the queue.
