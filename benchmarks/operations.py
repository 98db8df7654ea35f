"""Votes, replays, searches and events, through each interface, on small and large inputs."""

import itertools
import subprocess
import time

from benchmarks.commands import TOOLFLEET
from benchmarks.interfaces import Cli, Http, Python, expect, median_ms
from benchmarks.trials import Setup
from benchmarks.work import calls
from toolfleet import Fleet

SIZES = {"100 B": 100, "100 KB": 100_000}
FOUND, EVENTS = 20, 2000


def measure_operations(stage, brief):
    """Each figure by its title and interface."""
    with stage.started(Setup("fleet")), stage.gateway(), Fleet() as fleet, Http() as http:
        figures, events = {}, _events(fleet, 100 if brief else EVENTS)
        actions = {
            "The second of two votes, to the result": _vote,
            "Replaying a call": _replay,
            f"Finding {FOUND} failed calls": _search,
        }
        for (title, action), (label, size) in itertools.product(actions.items(), SIZES.items()):
            for interface in (Python(fleet), http, Cli()):
                row = f"{title}, arguments of {label}, ms"
                figures[f"{row} | {interface.name}"] = action(fleet, interface, "x" * size)
        return figures | events


def _vote(fleet, interface, value):
    def half_approved():
        batch = fleet.submit(calls("voted", [value]))
        (approval,) = batch.wait_until_blocked(30).approvals
        fleet.approvals.approve(approval.id, by="desk-1")
        return batch, approval

    def finish(waiting):
        batch, approval = waiting
        interface.vote(approval.id)
        expect(batch.wait(30)[0].status, "ok")

    return median_ms(finish, [half_approved() for _ in range(interface.runs)])


def _replay(fleet, interface, value):
    batches = [fleet.submit(calls("refuse", [value])) for _ in range(interface.runs)]
    for batch in batches:
        batch.wait(30)
    taken = median_ms(interface.replay, [batch.id for batch in batches])
    expect(all(fleet.call(batch.id, 0).replayed_as for batch in batches), True)
    return taken


def _search(fleet, interface, value):
    identity = f"customer-{interface.name}-{len(value)}"
    fleet.run(calls("refuse", [value] * FOUND), identity=identity)
    return median_ms(lambda _: interface.find_failures(identity, FOUND), range(interface.runs))


def _events(fleet, backlog):
    """The gateway has no route for these."""

    def next_event(_):
        fleet.submit(calls("refuse", ["x"]))
        next(events)

    events = fleet.events.consume("reader-1", group="live", types=["call.settled"], timeout=30)
    one = median_ms(next_event, range(Python.runs))
    events.close()

    fleet.run(calls("refuse", ["x"] * (backlog - Python.runs)))
    events = fleet.events.consume("reader-1", group="behind", types=["call.settled"], timeout=30)
    many = median_ms(lambda _: expect(len(list(itertools.islice(events, backlog))), backlog), range(1))
    events.close()
    return {
        "A failing call, from submit to its event, ms | Python": one,
        f"Reading {backlog:,} events, ms | Python": many,
        f"Reading {backlog:,} events, ms | {Cli.name}": _events_printed(backlog),
    }


def _events_printed(count):
    started = time.perf_counter()
    command = [*TOOLFLEET, "events", "--type", "call.settled", "--idle", "30"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
        try:
            expect(len(list(itertools.islice(reader.stdout, count))), count)
            return (time.perf_counter() - started) * 1000
        finally:
            reader.kill()
