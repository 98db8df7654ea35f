"""Faults that several tests share."""


def kill_a_busy_worker(rig, mutant=None):
    """Returns the batch that it was running."""
    victim = rig.worker(mutant, runners=2)
    held = rig.hold("once", "again", "unstarted", then=True)
    rig.worker(mutant, runners=2)
    rig.load.start()
    rig.carry_on()
    rig.kill(victim)
    rig.release()
    return held


def lose_touch_past_the_lease(rig, part, rejoin):
    """Returns the worker, and its batch, whose idempotent call is now running twice."""
    victim = rig.worker(runners=2)
    held = rig.hold("once", "again")
    rig.worker(runners=2)
    rig.load.start()
    rig.carry_on()
    part(victim)
    rig.until(lambda: rig.runs(held) == 3, "the idempotent call to run again")
    rejoin(victim)
    return victim, held
