"""`python -m tests.chaos.mutants NAME worker …`: the command line, with one part changed."""

import os
import signal
import sys

from toolfleet.cli import main
from toolfleet_broker.ledger import scripts
from toolfleet_broker.ledger.store import Store

_MAIN = os.getpid()


def rewrite(name, changes):
    """Change one Lua file, such as `lib/reports`, in every script that has it."""
    source_of, source = scripts.source_of, scripts.source_of(name)
    for old, new in changes.items():
        assert old in source, f"{name}.lua no longer holds {old!r}"
        source = source.replace(old, new)
    scripts.source_of = lambda asked: source if asked == name else source_of(asked)
    scripts.script.cache_clear()


def no_fence():
    unretired = "last, told = last or request.heard, told or '0'\n  if false then"
    rewrite("runners/exchange", {"if not last then": unretired})
    rewrite("lib/reports", {"if not stored[name] then return nil end": "if true then return {} end"})


def no_recovery():
    rewrite("runners/retire", {"if not request.expired_before then": "if true then"})


def no_doubt():
    rewrite("lib/doubt", {"local doubt_turn = tonumber(facts.doubt_turn or -1)": "local doubt_turn = -1"})


def no_word_of_newcomers():
    rewrite("lib/doubt", {"for _, other in ipairs(others) do": "for _, other in ipairs({}) do"})


def no_spent_keys():
    rewrite(
        "lib/retention",
        {"return tonumber(redis.call('ZSCORE', SPENT, name) or 0) > step.now": "return false"},
    )


def no_replica_wait():
    rewrite("lib/server", {"if not replicas or replicas == '0' then": "if true then"})


def no_gate():
    from toolfleet_registry.execution import gate

    async def approve(*_):
        return "approve"

    gate.strictest_verdict = approve


def rerun_everything():
    from toolfleet_worker.supervisor import recovery

    after_crash = recovery.after_crash
    recovery.after_crash = lambda *given, **facts: after_crash(*given, **facts | {"may_repeat": True})


def _die():
    """Kill the whole worker: its runners follow its main process."""
    os.kill(_MAIN, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


def _die_at_dispatch(after):
    run = Store.run

    async def run_or_die(self, name, *args):
        if name != "messages/publish" or after:
            reply = await run(self, name, *args)
        return _die() if name == "messages/publish" else reply

    Store.run = run_or_die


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
