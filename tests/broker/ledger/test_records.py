"""No text of a user's can break a record, and a call keeps its kind and its policy through a crash."""

import asyncio

import pytest

from tests.processes import wait_until
from tests.tools import call
from toolfleet_broker.ledger import scripts

TOOLS = """
import asyncio, os, pathlib
from tests.tools import note
from toolfleet import Registry, Step, tool

async def wait_for_go(tag):
    note(tag)
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.02)
    return True

async def pay():
    await wait_for_go("body")

async def when(ctx):
    return await wait_for_go("check")

registry = Registry([tool(pay, idempotent="LATER" in os.environ), Step(tool(pay, name="guarded"), when)])
"""
AWKWARD = ["ping\t", "a b", "a:b", 'a"]}', "a\nb", "\\", "é☃", "1", "call:echo"]


def test_awkward_names_sent_before_any_worker_are_invalid(site):
    fleet = site.fleet()
    batch = fleet.submit([{"id": name, "name": name} for name in AWKWARD], identity="\t\n", key=" ")
    worker = site.worker(runners=1)
    assert [(each.id, each.status) for each in batch.wait(60)] == [(name, "invalid") for name in AWKWARD]
    assert worker.process.poll() is None


def test_awkward_text_crosses_the_ledger_unchanged(fleet):
    results = fleet.run([call("echo", value=text) for text in AWKWARD], state={"\n": "],["})
    assert ([each.value for each in results], results.state) == (AWKWARD, {"\n": "],["})


async def test_a_check_runs_no_body_however_many_workers_die_during_it(site):
    (site.folder / "changing.py").write_text(TOOLS)
    workers = [site.worker("changing:registry", lease=1, runners=1)]
    asking = asyncio.create_task(asyncio.to_thread(site.fleet().tools))
    for deaths in (1, 2):
        await asyncio.to_thread(wait_until, lambda n=deaths: len(site.entries("check")) == n or asking.done())
        workers.append(site.worker("changing:registry", lease=1, runners=1))
        workers[-2].kill()
    (site.folder / "go").touch()
    assert "pay" in [each["function"]["name"] for each in await asking]
    assert len(site.entries("check")) >= 2 and site.entries("body") == []


def test_a_call_keeps_the_policy_that_it_started_under(site, monkeypatch):
    (site.folder / "changing.py").write_text(TOOLS)
    old = site.worker("changing:registry", lease=2, runners=1)
    batch = site.fleet().submit([call("pay")])
    wait_until(lambda: site.entries("body"))
    monkeypatch.setenv("LATER", "1")
    site.worker("changing:registry", lease=2, runners=1)
    old.kill()
    (site.folder / "go").touch()
    assert (batch.wait(60)[0].status, len(site.entries("body"))) == ("lost", 1)


NAMES = [str(path.relative_to(scripts._FOLDER))[:-4] for path in sorted(scripts._FOLDER.glob("*/*.lua"))]


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("lib/")])
def test_each_script_lists_its_inputs_and_outcomes_and_a_reader_can_not_write(name):
    source = scripts.source_of(name)
    assert "\n-- In: " in source and "\n-- Out: " in source
    assert ("steps.read(" in source) == source.startswith("#!lua flags=no-writes")
