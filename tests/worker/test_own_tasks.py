"""Code that was written to have an event loop to itself cancels all of the loop's tasks as it ends."""

import pytest

from tests.processes import wait_until
from tests.tools import call, echo
from tests.worker.troubled_tools import cancel_tasks
from toolfleet import Fleet


@pytest.mark.parametrize(("spares_itself", "content"), [(True, '["mine"]'), (False, "Error: CancelledError")])
def test_a_tool_that_cancels_all_tasks_reaches_only_its_own(troubled, tmp_path, spares_itself, content):
    fleet, go = troubled.fleet(), tmp_path / "go"
    waiting = fleet.submit([call("wait", until=str(go))] * 5)
    wait_until(lambda: len(troubled.entries("wait")) == 5)
    (result,) = fleet.submit([call("cancel_tasks", spares_itself=spares_itself)]).wait(30)
    go.touch()
    assert {(each.status, each.attempts) for each in waiting.wait(30)} == {("ok", 1)}
    assert result.content == content


def test_a_local_fleet_outlives_such_a_tool():
    with Fleet.local([cancel_tasks, echo]) as fleet:
        assert fleet.submit([call("cancel_tasks")]).wait(30)[0].value == ["mine"]
