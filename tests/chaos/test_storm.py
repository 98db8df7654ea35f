from tests.chaos.phases import PHASES, storm_of

# Silent links are noticed within a share of the lease, so it must leave room for a loaded host.
TIMING = {"lease": 4.0, "grace": 10.0}
FAULTS = ("kill", "deploy", "drop", "lose_reply", "segfault", "hang", "restart_redis", "kill_clients")


def test_a_short_run_of_random_faults_breaks_no_guarantee(tmp_path):
    phase = PHASES["machines"]._replace(faults=dict.fromkeys(FAULTS, 1), rate=150)
    with storm_of(phase, tmp_path, TIMING, seed=7) as storm:
        storm.rig.check()
    assert storm.done.total() == len(FAULTS)
