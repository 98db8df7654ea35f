"""How many runners a worker starts, and what each may take."""

import os

import pytest

from tests.tools import add, echo, in_child
from toolfleet import Registry
from toolfleet_broker.settings import Settings
from toolfleet_worker.runner.cores import usable_cores
from toolfleet_worker.runner.pacing import Pacing
from toolfleet_worker.runner.plan import Plan


def roles(tools, **settings):
    plan = Plan(Registry(tools), Settings(**settings), in_process=False)
    return [assignment.role for assignment in plan.runners(plan.first_queues)]


def test_by_default_each_kind_of_tool_gets_a_runner_a_core():
    cores = usable_cores()
    assert roles([echo, add], threads=cores) == ["async"] * cores + ["sync"] * cores
    assert roles([echo]) == ["async"] * cores
    assert roles([in_child], processes=20) == ["process"] * 2


def test_a_given_number_of_runners_is_a_total():
    assert roles([echo, add], runners=1) == ["shared"]
    assert roles([echo, add, in_child], runners=3) == ["async", "sync", "sync"]
    assert roles([add], runners=3) == ["sync"] * 3
    assert roles([add], runners=3, threads=2) == ["sync"] * 2


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "1600000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


def test_a_tool_that_turns_heavy_is_claimed_singly_at_once_and_in_bulk_again_only_after_a_while():
    pacing = Pacing()
    pacing.note("add", 0.0001)
    assert pacing.shares == {"add": 200}
    pacing.note("add", 0.05)
    pacing.note("add", 0.0001)
    assert pacing.shares == {"add": 1}
    for _ in range(30):
        pacing.note("add", 0.0001)
    assert pacing.shares == {"add": 200}
