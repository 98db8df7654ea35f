"""`python -m tests.chaos.mutants NAME worker …`: the command line, with one part changed."""

import os
import signal
import sys
from contextlib import contextmanager

from msgspec.structs import replace

from toolfleet.cli import main
from toolfleet_broker.ledger import scripts

_MAIN = os.getpid()


def rewrite(name, changes):
    """Change one Lua file, such as `lib/reports`, in every script that has it."""
    source_of, source = scripts.source_of, scripts.source_of(name)
    for old, new in changes.items():
        assert old in source, f"{name}.lua no longer holds {old!r}"
        source = source.replace(old, new)
    scripts.source_of = lambda asked: source if asked == name else source_of(asked)
    scripts.script.cache_clear()


@contextmanager
def in_this_process(mutant):
    """For the scripts that producers and deciders run."""
    source_of = scripts.source_of
    try:
        mutant()
        yield
    finally:
        scripts.source_of = source_of
        scripts.script.cache_clear()


def no_fence():
    heard = "if not last then reports.apply(step, request.runner, request.reports) end\n  if not last then"
    rewrite("runners/exchange", {"if not last then": heard})
    claimed = "encoded = encoded or cjson.encode({exchange = report.exchange})"
    rewrite("lib/reports", {"if not encoded then return nil end": claimed})


def no_recovery():
    rewrite("runners/retire", {"if not request.expired_before then": "if true then"})


def no_doubt():
    rewrite("lib/doubt", {"local doubt_turn = tonumber(facts.doubt_turn or -1)": "local doubt_turn = -1"})


def no_word_of_newcomers():
    rewrite("lib/inquiries", {"for _, other in ipairs(others) do": "for _, other in ipairs({}) do"})


def no_spent_keys():
    rewrite("lib/retention", {"score_of(name) > step.now * 1000": "false"})


def no_replica_wait():
    rewrite("lib/server", {"if replicas == '0' then replicas = nil end": "replicas = nil"})


def one_replica_is_enough():
    rewrite("lib/server", {"return replicas or nil": "return replicas and 1 or nil"})


def no_kept_reports():
    from toolfleet_broker.ledger.session import Session

    Session._keep = lambda *_: None


def leaves_before_the_replica_knows():
    from toolfleet_broker.ledger.session import Session

    Session.prepare_to_leave = lambda _: None


def needs_no_sentinels():
    rewrite("lib/server", {"return redis.call('EXISTS', VOUCHED) == 1": "return true"})


def any_log_is_whole():
    rewrite("server/meet", {"  check_log(step, new.heard_at)": ""})


def no_notes_of_dead_runners():
    from toolfleet_broker.ledger.witness import Legacy

    Legacy.inherit = lambda *_: None


def no_word_of_other_producers():
    rewrite("lib/doubt", {"return digest and require": "return false and require"})


def no_unique_values():
    rewrite("lib/unique", {"if not record then": "if true then"})


def no_admission():
    rewrite("server/admit", {"if most == 0 then": "if true then"})


def one_vote_is_enough():
    rewrite("lib/votes", {"others >= needed": "others >= 1"})


def anyone_may_vote():
    rewrite("lib/votes", {"then return 'role' end": "then return nil end"})


def the_requester_may_vote():
    rewrite("lib/votes", {"then return 'own_call' end": "then return nil end"})


def a_second_vote_counts():
    rewrite("lib/votes", {"vote.who == decider.who and not vote.void": "false"})


def votes_outlast_an_edit():
    rewrite("approvals/decide", {"do vote.void = true end": "do end"})


def no_word_of_the_producer():
    no_word_of_other_producers()
    rewrite("lib/doubt", {"return batch.first_accepted_at and": "return false and"})


def no_root_turns():
    rewrite("lib/batches", {"tonumber(root_turn or turn or 0)": "tonumber(turn or 0)"})


def no_word_of_cancellations():
    rewrite("lib/starts", {"if notice.note then": "if false then"})


def no_word_of_requests():
    rewrite("runners/testify", {"doubt.note_asked(step, note.asked)": "nil"})


def no_word_of_bookmarks():
    rewrite("runners/testify", {"bookmarks.add(step, note.bookmarked)": "nil"})


def no_doubt_of_approvals():
    rewrite("lib/approval_records", {"return approval.status == 'pending'": "return false"})


def no_gate():
    from toolfleet_registry.execution import gate

    async def approve(*_):
        return "approve"

    gate.strictest_verdict = approve


def gated_calls_take_the_batchs_retries():
    from toolfleet_worker.runner.claims import ClaimReader

    def with_batchs_retries(self, tool, claim, options, *rest):
        return replace(terms(self, tool, claim, options, *rest), retries=options.retries)

    terms, ClaimReader._terms = ClaimReader._terms, with_batchs_retries


def marks_say_that_nothing_began():
    from toolfleet_worker.supervisor.autopsy import Autopsy, Finding, Part

    Autopsy.finding = lambda *_: Finding(Part.UNSTARTED, began=False)


def little_time_to_prepare():
    from toolfleet_registry.execution import attempt

    attempt.PREPARE_SECONDS = 0.5


def rerun_everything():
    from toolfleet_worker.supervisor import recovery

    after_crash = recovery.after_crash
    recovery.after_crash = lambda *given, **facts: after_crash(*given, **facts | {"may_repeat": True})


def _die():
    """Kill the whole worker: its runners follow its main process."""
    os.kill(_MAIN, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
