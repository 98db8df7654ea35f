"""A little of the phases of `make chaos` that tests/chaos/test_storm.py leaves out."""

import pytest

from tests.chaos.phases import PHASES, storm_of

TIMING = {"lease": 5.0, "grace": 15.0}
FAULTS = {
    "tools": PHASES["tools"].faults,
    "snapshots": ("go_back", "go_back_and_kill"),
    "failovers": ("planned_failover", "forced_failover"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_one_fault_of_each_kind_breaks_no_guarantee(tmp_path, name):
    phase = PHASES[name]._replace(faults=dict.fromkeys(FAULTS[name], 1), rate=100)
    with storm_of(phase, tmp_path, TIMING, seed=7) as storm:
        storm.rig.check()
    assert storm.done.total() == len(FAULTS[name])
