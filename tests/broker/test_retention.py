"""How long batches and their keys are kept."""

import pytest

from tests.processes import wait_until
from tests.tools import call
from toolfleet import BatchNotFound, BatchUnfinished, KeyConflict


def is_gone(batch):
    try:
        return not batch.status()
    except BatchNotFound:
        return True


@pytest.mark.parametrize("how", ["retention", "delete"])
def test_a_key_outlives_its_results_and_repeats_no_call(served, fleet, how):
    calls = [call("send_email", to="a")]
    first = fleet.run(calls, key=how, retention=0.05 if how == "retention" else None)
    if how == "delete":
        fleet.batch(first.batch_id).delete()
    wait_until(lambda: is_gone(fleet.batch(first.batch_id)))
    for other, identity in ([call("send_email", to="other")], None), (calls, "another"):
        with pytest.raises(KeyConflict, match="no longer kept"):
            fleet.submit(other, key=how, identity=identity)
    (again,) = fleet.run(calls, key=how)
    assert (first[0].status, again.status, len(served.entries("email"))) == ("ok", "lost", 1)
    assert "sent before" in again.content


def test_a_key_is_free_again_if_no_call_began_or_once_its_own_retention_ends(served):
    fleet, calls = served.fleet(key_retention=0.05), [call("send_email", to="b")]
    served.fleet().submit(calls, key="denied", approver="deny").delete()
    assert fleet.run(calls, key="denied")[0].ok
    fleet.batch(fleet.run(calls, key="short").batch_id).delete()

    def runs_again():
        results = fleet.run(calls, key="short")
        fleet.batch(results.batch_id).delete()
        return results[0].ok

    wait_until(runs_again)


def test_a_call_that_only_waited_for_approval_leaves_its_key_free(fleet):
    calls = [call("send_email", to="c")]
    waiting = fleet.submit(calls, approver="pause", key="waited")
    waiting.wait_until_blocked(30)
    waiting.cancel()
    waiting.delete()
    assert fleet.run(calls, key="waited")[0].ok


def test_a_keyed_call_has_the_same_idempotency_key_after_its_batch_is_gone(site):
    (site.folder / "keys.py").write_text(
        "from toolfleet import tool\n"
        "registry = [tool(lambda ctx: ctx.idempotency_key, name='key', idempotent=True)]"
    )
    site.worker("keys:registry", runners=1)
    fleet, calls = site.fleet(), [call("key"), call("key")]
    first = fleet.run(calls, key="turn-1")
    fleet.batch(first.batch_id).delete()
    keys = [
        [result.value for result in each]
        for each in (first, fleet.run(calls, key="turn-1"), fleet.run(calls))
    ]
    assert keys[0] == keys[1] and len({*keys[0], *keys[2]}) == 4


def test_an_unfinished_batch_can_not_be_deleted(site):
    batch = site.fleet().submit([call("echo")])
    with pytest.raises(BatchUnfinished, match="cancel it first"):
        batch.delete()
    batch.cancel()
    batch.delete()
    assert is_gone(batch)


def test_only_refuses_other_tools_and_the_batch_s_approver_sees_converted_arguments(fleet):
    seen = []
    calls = [call("refund", order_id="A", amount="4"), call("echo")]
    results = fleet.run(calls, only=["ref*"], approver=lambda name, args: bool(seen.append(args)))
    assert [result.status for result in results] == ["denied", "invalid"]
    assert seen == [{"order_id": "A", "amount": 4}]
    assert [each["name"] for each in fleet.tools("anthropic", only=["ref*"])] == ["refund"]
