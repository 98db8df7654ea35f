"""A loaded fleet on a real Cluster, whose slot moves and whose primary dies."""

import time

import pytest

from tests.chaos.rig import DURABLE, Rig
from tests.heavy.cluster import Cluster
from tests.processes import wait_until

NAMESPACE = "shop"


@pytest.fixture
def rig(tmp_path):
    """Its URL names only the node that has the slot at first."""
    cluster = Cluster(tmp_path, *DURABLE)
    try:
        owner = cluster.owner(NAMESPACE)
        with Rig(tmp_path, redis=owner, url=owner.url, namespace=NAMESPACE) as rig:
            rig.cluster = cluster
            yield rig
    finally:
        cluster.close()


def move(rig, **options):
    rig.redis = rig.cluster.move(NAMESPACE, **options)
    rig.carry_on()


def fail_over(rig):
    rig.redis.kill()
    rig.redis = wait_until(lambda: rig.cluster.owner(NAMESPACE), 60, "the failover")
    rig.carry_on()


def start_load(rig):
    rig.worker(), rig.worker()
    held = rig.hold("once", "again", then=True)
    rig.load.start(rate=100)
    rig.carry_on()
    return held


def assert_unharmed(rig, held):
    rig.release()
    assert rig.statuses(held) == ["ok", "ok"]
    rig.check()  # No worker was harmed, so it allows no call to be lost or to run again.


def test_nothing_is_lost_or_repeated_when_the_slot_moves_and_then_its_primary_dies(rig):
    held = start_load(rig)
    move(rig)
    fail_over(rig)
    assert_unharmed(rig, held)


def test_nor_when_the_slot_takes_longer_than_a_lease_to_move_to_a_promoted_replica(rig):
    held = start_load(rig)
    fail_over(rig)
    promoted = rig.redis
    move(rig)
    move(rig, midway=lambda: time.sleep(2 * rig.lease), to=promoted)
    assert_unharmed(rig, held)
