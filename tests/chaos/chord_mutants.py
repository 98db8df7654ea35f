"""`python -m tests.chaos.chord_mutants NAME worker …`: workers that fail at one step of a chord."""

import sys
from functools import partial

from tests.chaos.mutants import _die, rewrite
from toolfleet.cli import main
from toolfleet_broker.celery.app_thread import AppThread
from toolfleet_broker.ledger.store import Store


def _die_at(script, after):
    run = Store.run_confirmed

    async def run_or_die(self, name, *args, **options):
        if name != script or after:
            reply = await run(self, name, *args, **options)
        return _die() if name == script else reply

    Store.run_confirmed = run_or_die


die_before_storing = partial(_die_at, "batches/submit", after=False)
die_after_storing = partial(_die_at, "batches/submit", after=True)
die_before_counting = partial(_die_at, "messages/answer", after=False)
die_after_counting = partial(_die_at, "messages/answer", after=True)
die_before_publishing = partial(_die_at, "messages/publish", after=False)
die_after_publishing = partial(_die_at, "messages/publish", after=True)


def die_after_sending_elsewhere():
    send = AppThread.send

    async def send_and_die(*args):
        await send(*args)
        _die()

    AppThread.send = send_and_die


def forget_publishing():
    rewrite("messages/publish", {"redis.call('HSET', hash, mark, step.stamp)": ""})


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
