"""What a tools' module opens at import is never shared between runners."""

import sys

import pytest

from tests.processes import is_gone, wait_until
from tests.tools import call

MODULE = """
import os, socket
from concurrent.futures import ThreadPoolExecutor
from toolfleet import celery_app

loaded_in = os.getpid()
{statement}

async def where():
    return [loaded_in, os.getpid()]

async def crash():
    os._exit(1)

tools = [where, crash]
app = celery_app(tools)
"""
CELERY = [sys.executable, "-m", "celery", "-A", "shop", "worker", "-l", "info", "--pidfile", "pid"]


@pytest.mark.parametrize(
    ("statement", "command"),
    [("(threads := ThreadPoolExecutor()).submit(int)", None), ("pair = socket.socketpair()", CELERY)],
)
def test_each_runner_loads_tools_that_leave_a_thread_or_a_connection(site, statement, command):
    (site.folder / "shop.py").write_text(MODULE.format(statement=statement))
    worker, fleet = site.worker("shop:tools", command=command, runners=1), site.fleet()
    assert fleet.run([call("crash")])[0].status == "lost"
    loaded_in, runner = fleet.run([call("where")])[0].value
    assert loaded_in == runner != worker.pid
    assert len(fleet.status().workers) == 1
    assert worker.stop() == 0
    wait_until(lambda: is_gone(runner))


def test_other_tools_are_loaded_once(site):
    (site.folder / "shop.py").write_text(MODULE.format(statement="log = open('shop.log', 'a')"))
    worker = site.worker("shop:tools", runners=1)
    loaded_in, runner = site.fleet().run([call("where")])[0].value
    assert loaded_in == worker.pid != runner
