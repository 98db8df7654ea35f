"""The phases of the random run. Each has a Redis of its own, and the faults that suit it."""

from contextlib import contextmanager
from typing import NamedTuple

from tests.chaos.rig import Rig
from tests.chaos.sentinel_group import SentinelGroup
from tests.chaos.storm import Storm
from tests.processes import RedisServer


class Phase(NamedTuple):
    redis: str
    """`durable`, `snapshots` or `sentinel`."""
    faults: dict
    """How many of each. Storm has a method for each name."""
    rate: int
    """Calls a second."""
    options: dict = {}  # noqa: RUF012
    """Of the load's batches."""

    def scaled(self, scale):
        return self._replace(
            faults={name: max(1, round(count * scale)) for name, count in self.faults.items()}
        )


_OF_TOOLS = {"segfault": 8, "poison": 3, "segfault_in_child": 3, "keep_gil": 4, "hang": 6, "burn": 6}
_OF_TOOLS |= {"block_loop": 4, "block_for_good": 4}
_OF_WORKERS = {"kill": 18, "deploy": 8, "term_then_kill": 7, "freeze": 4, "cut": 4, "strand": 4}
_OF_WORKERS |= {"drop": 7, "lose_reply": 16, "segfault": 3, "hang": 2}
_OF_REDIS = {"restart_redis": 6, "stall_redis": 2, "out_of_memory": 4, "kill_clients": 7, "flush_scripts": 4}
_OF_REDIS |= {"steal_message": 4, "double_message": 4, "lose_producer_reply": 8}
_OF_SNAPSHOTS = {"go_back": 4, "go_back_and_kill": 2, "go_back_after_deploy": 1, "go_back_after_freeze": 1}

PHASES = {
    # No worker is harmed here, so only a call's own fault or its runner's crash can excuse anything.
    # The timeout is shorter than the time for which other calls block the loop.
    "tools": Phase("durable", _OF_TOOLS | {"deploy": 12}, 250, {"timeout": 3}),
    "machines": Phase("durable", _OF_WORKERS | _OF_REDIS, 300),
    "snapshots": Phase("snapshots", _OF_SNAPSHOTS, 150),
    "failovers": Phase(
        "sentinel", {"planned_failover": 2, "forced_failover": 2, "forced_failover_and_kill": 1}, 150
    ),
}


@contextmanager
def storm_of(phase, folder, timing, seed):
    """Runs the phase, and yields its storm for the verdict."""
    with _rig_on(phase.redis, folder, timing, seed) as (rig, group):
        storm = Storm(rig, seed, group)
        rig.load.start(phase.rate, **phase.options)
        if phase.redis == "durable":  # Celery's own messages wait for no replica, and leave no witness.
            rig.chords.start()
        else:
            rig.load.look_into_doubts()
        storm.run(phase.faults)
        assert rig.chords.accepted or phase.redis != "durable", "no stock chord was sent"
        yield storm


@contextmanager
def _rig_on(redis, folder, timing, seed):
    if redis == "sentinel":
        with SentinelGroup(folder) as group, Rig(folder, timing, seed, group.primary, group.url) as rig:
            yield rig, group
    else:
        with Rig(
            folder, timing, seed, RedisServer(folder / "redis") if redis == "snapshots" else None
        ) as rig:
            yield rig, None
