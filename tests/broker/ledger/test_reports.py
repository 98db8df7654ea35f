"""Which of a runner's reports are sent as one."""

from toolfleet_broker.ledger.reports import Claimed, Finish, Reports
from toolfleet_registry.context import Progress
from toolfleet_registry.execution.outcomes import Outcome
from toolfleet_worker.runner.reporting import report_end


def test_a_call_that_ended_with_its_question_open_shares_its_report_with_no_other():
    reports, calls = Reports(), [Claimed("batch", index, 1, 0) for index in range(3)]
    reports.begin(calls[1])
    for call in calls:
        report_end(reports, call, Outcome("cancelled"), now=0)
    assert [each.indexes for each in reports.take() if isinstance(each, Finish)] == [["0", "2"], ["1"]]


def test_progress_does_not_pile_up_while_nothing_is_taken():
    reports, call = Reports(), Claimed("batch", 0, 1, 0)
    for _ in range(2):
        for done in range(100):
            reports.progress(call, Progress("working", done, 100))
        (report,) = reports.take()
        assert b"99" in report.progress.data


def test_a_redis_far_past_maxmemory_gets_only_what_takes_no_more_room():
    reports, calls = Reports(), [Claimed("batch", index, 1, 0) for index in range(4)]
    report_end(reports, calls[0], Outcome("ok", "x" * 100), now=0)
    report_end(reports, calls[1], Outcome("ok", "x" * 900), now=0)
    report_end(reports, calls[2], Outcome("timeout", "x" * 2000), now=0, hung=True)
    reports.body_ended(calls[2])
    reports.progress(calls[3], Progress("working", 1, 2))
    assert [each.indexes for each in reports.take(with_large=False)] == [["0"], ["2"], ["2"]]
    assert [each.indexes for each in reports.take()] == [["3"], ["1"]]
