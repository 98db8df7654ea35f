"""Run by the released toolfleet, to leave one of everything in Redis. Both releases serve `registry`."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

from toolfleet import Fleet, Registry, ToolError, tool

OPEN = Path("open")


def note(text):
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(f"{text}\n")


async def echo(__state__: dict, value=None):
    __state__["seen"] = value
    return value


async def slow(ctx, tag: str):
    note(f"start {tag} {ctx.idempotency_key}")
    while not OPEN.exists():
        await asyncio.sleep(0.02)
    return tag


@tool(retries=1)
async def flaky(ctx):
    if ctx.attempt == 1:
        raise ToolError("not yet", retry_after=3600)
    return ctx.attempt


@tool(approver="pause")
async def refund(amount: int):
    note(f"refund {amount}")
    return amount


registry = Registry(
    [
        *(echo, slow, flaky, refund),
        tool(slow, name="again", idempotent=True),
        tool(slow, name="limited", idempotent=True, concurrency=1, rate_limit="100/h"),
    ]
)


def call(name, **arguments):
    return {"id": f"call-{name}", "name": name, "arguments": arguments}


def until(condition):
    give_up = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.02)
    return value


def approval_of(fleet, batch):
    return until(lambda: [each for each in fleet.approvals.pending() if each.batch_id == batch.id])[0]


def with_a_worker(fleet):
    from celery import Celery, chord
    from toolfleet_broker.blocking import wait_for
    from toolfleet_broker.tokens import Tokens

    finished = fleet.run([call("echo", value=2**70), call("nothing")], key="turn-1", identity="customer-7")
    edited, denied, cancelled = (fleet.submit([call("refund", amount=amount)]) for amount in (1, 2, 3))
    approval_of(fleet, edited).approve(by="desk-1", arguments={"amount": 11})
    approval_of(fleet, denied).deny(by="desk-2", reason="too late")
    approval_of(fleet, cancelled)
    cancelled.cancel()
    edited.wait(30)
    batches = {
        "edited": edited,
        "denied": denied,
        "cancelled": cancelled,
        "pending": fleet.submit(
            [call("refund", amount=4)], then={"task": "body", "options": {"queue": "bodies"}}, owner="token-1"
        ),
        "approved": fleet.submit([call("refund", amount=5)]),
        "retrying": fleet.submit([call("flaky")]),
        "running": fleet.submit([call("slow", tag="once"), call("again", tag="again")]),
        "throttled": fleet.submit([call("limited", tag=f"limited-{n}") for n in range(3)]),
    }
    app = Celery(broker=os.environ["TOOLFLEET_URL"], backend=os.environ["TOOLFLEET_URL"])
    chord([fleet.signature(call("refund", amount=6), app=app)], app.signature("body", queue="chords")).delay()
    until(lambda: fleet.approvals.count() == 3 and batches["retrying"].status().counts == {"retrying": 1})
    until(lambda: Path(os.environ["JOURNAL"]).read_text().count("start") == 3)
    return {name: batch.id for name, batch in batches.items()} | {
        "finished": finished.batch_id,
        "token": wait_for(Tokens(fleet.settings).create("desk-1", "approve")),
        "history": [each.id for each in fleet.approvals.history()],
    }


def with_no_worker(fleet):
    (approval,) = [each for each in fleet.approvals.pending() if each.arguments == {"amount": 5}]
    approval.approve(by="desk-1")
    return {"queued": fleet.submit([call("echo", value=n) for n in range(300)], deadline=3600).id}


def many_approvals(fleet):
    count = int(os.environ["APPROVALS"])
    for first in range(0, count, 1000):
        fleet.submit([call("refund", amount=n) for n in range(first, min(first + 1000, count))])
    while fleet.approvals.count() < count:
        time.sleep(0.2)
    return {}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](Fleet())), flush=True)
    os._exit(0)
