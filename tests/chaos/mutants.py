"""`python -m tests.chaos.mutants NAME worker …`: the command line, with one part changed."""

import os
import signal
import sys

from toolfleet.cli import main
from toolfleet_broker.ledger.scripts import Script, script
from toolfleet_broker.redis import connection as link


def _rewrite(name, changes):
    source = script(name).source
    for old, new in changes.items():
        assert old in source, f"{name}.lua no longer holds {old!r}"
        source = source.replace(old, new)
    # No script has this digest, so Redis is always sent the text.
    link.script = lambda asked: Script(source, "0" * 40) if asked == name else script(asked)


def no_fence():
    changes = {
        "if not last then": "last, told = last or request.heard, told or ''\nif false then",
        "if hold and held_claim == claim then": "bucket = bucket or ''\nif true then",
    }
    _rewrite("exchange", changes)


def no_reconciler():
    _rewrite("orphans", {"if ARGV[3] ~= '' then": "if false then"})


def no_gate():
    from toolfleet_registry.execution import gate

    async def approve(*_):
        return "approve"

    gate.resolve_approval = approve


def rerun_everything():
    from toolfleet_worker.supervisor import recovery as reconciler

    after_crash = reconciler.after_crash
    reconciler.after_crash = lambda what, **facts: after_crash(what, **facts | {"idempotent": True})


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _die_at_dispatch(after):
    run = link.Link.run

    async def run_or_die(self, name, *args):
        if name != "dispatch" or after:
            reply = await run(self, name, *args)
        return _die() if name == "dispatch" else reply

    link.Link.run = run_or_die


def die_before_dispatch():
    _die_at_dispatch(after=False)


def die_after_dispatch():
    _die_at_dispatch(after=True)


def die_before_storing():
    from toolfleet_worker.celery.intake import Intake

    Intake.accept = lambda *_: _die()


def die_before_counting():
    from celery.backends.redis import RedisBackend

    RedisBackend.on_chord_part_return = lambda *_, **__: _die()


def lose_first_claim():
    """As if the reply that granted it was lost, and Redis then stayed away until it expired."""
    from redis.commands.core import Script

    run = Script.__call__

    def run_and_lose(self, keys=None, args=None, client=None):
        reply = run(self, keys, args, client)
        if isinstance(reply, list) and reply[3:] == [1]:
            Script.__call__ = run
            client.delete(keys[-1])
            reply[3] = 0
        return reply

    Script.__call__ = run_and_lose


def _die_at_body(after):
    from toolfleet_broker.celery.transport import Channel

    put = Channel._put

    def put_or_die(self, queue, message, **options):
        if after:
            put(self, queue, message, **options)
        _die()

    Channel._put = put_or_die


def die_before_body():
    _die_at_body(after=False)


def die_after_body():
    _die_at_body(after=True)


def fill_redis_before_body():
    from toolfleet_broker.celery.transport import Channel

    put = Channel._put

    def fill_and_put(self, queue, message, **options):
        Channel._put = put
        self.client.config_set("maxmemory", 1)
        put(self, queue, message, **options)

    Channel._put = fill_and_put


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
