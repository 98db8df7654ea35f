"""The checker must be able to fail: each test takes one safeguard out of the worker."""

from tests.chaos.scenarios import kill_a_busy_worker, lose_touch_past_the_lease
from tests.leaks import leaked_keys


def test_it_finds_a_second_result_without_fencing(rig):
    victim, held = lose_touch_past_the_lease(rig, rig.freeze, lambda _: rig.release(), mutant="no_fence")
    assert rig.statuses(held) == ["lost", "ok"]
    rig.thaw(victim)
    rig.until(lambda: rig.runs(held, "end") == 3, "the old worker to finish")
    victim.stop()
    assert f"{held.key}: the ledger changed after the batch ended" in rig.problems(patience=2)["wrong"]


def test_it_finds_unanswered_calls_without_recovery(rig):
    held = kill_a_busy_worker(rig, mutant="no_recovery")
    problems = rig.problems(patience=2 * rig.lease)
    assert any(problem.startswith(f"{held.key} ") for problem in problems["unanswered"])
    assert f"batch:{held.id or ''}" in " ".join(problems["leaked"])


def test_it_finds_a_repeat_when_recovery_reruns_everything(rig):
    held = kill_a_busy_worker(rig, mutant="rerun_everything")
    assert any(repr(held.ids[0]) in problem for problem in rig.problems()["repeated"])


def test_it_finds_an_unapproved_run_without_the_gate(rig):
    rig.worker("no_gate")
    rig.load.send([rig.load.call("gated", amount=amount) for amount in (50, 500, 5000)])
    assert len(rig.problems()["unapproved"]) == 2


def test_the_leak_check_finds_an_unfinished_batch_and_passes_an_ended_one(site, redis_server):
    batch = site.fleet().submit([{"name": "once"}])
    assert f"batch:{batch.id}" in leaked_keys(redis_server.client, site.namespace)
    batch.cancel()
    assert leaked_keys(redis_server.client, site.namespace) == []
