from tests.chaos.rig import Rig
from tests.chaos.storm import Storm

# Silent links are noticed within a share of the lease, so it must leave room for a loaded host.
TIMING = {"lease": 4.0, "grace": 10.0}


def test_a_short_run_of_random_faults_breaks_no_guarantee(tmp_path):
    with Rig(tmp_path, TIMING, seed=7) as rig:
        storm = Storm(rig, seed=7)
        storm.run(calls=3000, count=16, block=False)
        rig.check()
    assert (rig.load.calls_sent, storm.done.total()) == (3000, 16)
