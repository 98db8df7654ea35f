import subprocess
import sys

PROGRAM = """
from gevent import monkey

monkey.patch_all()

import asyncio, os
import gevent
from toolfleet import AsyncFleet, Fleet

def echo(value):
    return [{"name": "echo", "arguments": {"value": value}}]

async def awaited():
    async with AsyncFleet() as fleet:
        return await fleet.run(echo("awaited"))

fleet = Fleet()
requests = [gevent.spawn(fleet.run, echo(number)) for number in range(50)]
assert [request.get(timeout=60)[0].value for request in requests] == list(range(50))
assert asyncio.run(awaited())[0].value == "awaited"

# One greenlet's wait holds up no other, and a timeout ends only the wait.
batch = fleet.submit(echo(0), approver="pause")
assert gevent.with_timeout(0.1, batch.wait, timeout_value="waiting") == "waiting"
waiter = gevent.spawn(list, batch.as_completed())
gevent.sleep(0)
batch.cancel()
assert [result.status for result in waiter.get(timeout=60)] == ["cancelled"]

if (child := os.fork()) == 0:
    os._exit(fleet.run(echo(7))[0].value)
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
"""


def test_a_fleet_works_under_gevent_beside_asyncio_and_after_a_fork(served):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAM]
    env = served.env(url=served.url.replace("127.0.0.1", "localhost"))
    ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
    assert (ran.returncode, ran.stderr) == (0, "")
