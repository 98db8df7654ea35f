"""Timelines and figures are true while a call runs, and however it ends."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.processes import wait_until
from tests.tools import call
from toolfleet.gateway.metrics import read_metrics
from toolfleet_broker.client.background import wait_for
from toolfleet_broker.errors import CallConflict
from toolfleet_broker.ledger.monitor import ToolCounts
from toolfleet_broker.monitor.statistics import Tally, percentile


def kinds(call_status):
    return [span.kind for span in call_status.timeline]


def metric(fleet, name, **labels):
    async def scrape():
        return await read_metrics(fleet.aio.ledger, 0)

    families = text_string_to_metric_families(wait_for(scrape()).decode())
    samples = [sample for family in families for sample in family.samples]
    (value,) = [each.value for each in samples if (each.name, each.labels) == (f"toolfleet_{name}", labels)]
    return value


def test_a_running_or_cancelled_attempt_shows_from_its_start(fleet, served):
    batch = fleet.submit([call("hold", until="never")])
    wait_until(lambda: served.entries("start"))
    running = batch.status()
    (_, attempt), now = running.calls[0].timeline, running.now
    assert (attempt.kind, attempt.end) == ("attempt", None)
    assert running.submitted_at <= attempt.start <= now
    batch.cancel()
    (cancelled,) = batch.status().calls
    assert kinds(cancelled) == ["queued", "attempt"]
    assert cancelled.timeline[1].start == cancelled.result.started_at == attempt.start
    assert cancelled.timeline[1].end == cancelled.result.finished_at >= now


def test_the_wait_after_an_approval_or_a_back_off_is_queued(fleet):
    batch = fleet.submit([call("flaky", failures=1, retry_after=0.05)], approver="pause", retries=1)
    (approval,) = batch.wait_until_blocked(30).approvals
    fleet.pause_tool("flaky", by="desk-1")
    decided = approval.approve(by="desk-1").decided_at
    _, waited, queued = batch.status().calls[0].timeline
    fleet.resume_tool("flaky", by="desk-1")
    assert (waited.kind, waited.end, queued.kind, queued.start) == ("approval", decided, "queued", decided)
    batch.wait(30)
    assert kinds(batch.status().calls[0])[:4] == ["queued", "approval", "queued", "attempt"]

    batch = fleet.submit([call("flaky", failures=1, retry_after=0.05)], retries=1)
    batch.wait(30)
    (retried,) = batch.status().calls
    assert kinds(retried) == ["queued", "attempt", "back_off", "queued", "attempt"]
    assert retried.timeline[2].end - retried.timeline[2].start == pytest.approx(0.05, abs=0.03)


@pytest.mark.parametrize("attempts", [29, 130])
def test_every_attempt_is_in_the_timeline(fleet, attempts):
    batch = fleet.submit([call("flaky", failures=attempts - 1, retry_after=0)], retries=attempts)
    (result,) = batch.wait(60)
    spans = [span for span in batch.status().calls[0].timeline if span.kind == "attempt"]
    earlier = int(spans[0].detail.split()[0]) - 1 if "earlier attempts" in spans[0].detail else 0
    assert (len(spans) + earlier, spans[0].start) == (attempts, result.started_at)
    assert earlier == 0 or attempts > 100


def test_a_lost_call_is_counted_logged_and_kept_and_its_worker_stays_listed(site):
    doomed, fleet = site.worker("tests.tools:registry", "--name", "doomed", lease=1, runners=1), site.fleet()
    assert metric(fleet, "failed_calls_total", tool="hold", status="lost") == 0
    batch = fleet.submit([call("hold", until="never")] * 2, identity="customer-7")
    wait_until(lambda: len(site.entries("start")) == 2)
    started = batch.status().calls[0].timeline[1].start
    doomed.kill()
    (dead,) = wait_until(lambda: fleet.status().dead_workers)
    rescuer = site.worker(runners=1, max_failures=5)
    assert [(each.status, each.started_at) for each in batch.wait(60)] == [("lost", started)] * 2
    for _ in range(8):
        fleet.run([call("add")])

    status, (_, lost) = fleet.status(), fleet.calls(status="lost")
    assert [(each.name, each.pid, each.lost) for each in status.dead_workers] == [(dead.name, doomed.pid, 2)]
    assert (kinds(lost), lost.worker, lost.arguments) == (
        ["queued", "attempt"],
        dead.name,
        {"until": "never"},
    )
    assert (status.lost_calls, metric(fleet, "lost_calls"), status.failures.let_go) == (2, 2, 5)
    assert metric(fleet, "failed_calls_total", tool="hold", status="lost") == 2
    assert sum(point.lost for point in fleet.series("hold").points) == 2
    named = (batch.id, "hold", "customer-7", "lost")
    wait_until(lambda: sum(all(word in line for word in named) for line in rescuer.log.splitlines()) == 2)

    with pytest.raises(CallConflict, match="may have taken effect"):
        fleet.replay(batch.id, 0, by="desk-1")
    fleet.resolve(batch.id, 0, by="desk-1", note="It had not run")
    fleet.replay(batch.id, 0, by="desk-1", confirm=True).cancel()
    assert fleet.status().lost_calls == 1


def test_throttled_retrying_and_invalid_calls_are_in_the_figures(site):
    site.worker(runners=1)
    fleet = site.fleet()
    throttled = fleet.submit([call("five_at_once", until="never")] * 90)
    retrying = fleet.submit([call("flaky", failures=9, retry_after=600)] * 50, retries=1)
    fleet.run([call("add", a="x"), {"name": "add", "arguments": "["}, call("made_up")])
    wait_until(lambda: retrying.status().counts == {"retrying": 50} and len(site.entries("start")) == 5)

    status = fleet.status()
    (queue,), tools = status.queues, {each.name: each for each in status.tools}
    assert (queue.depth, queue.retrying, tools["flaky"].retrying, tools["add"].errors) == (85, 50, 50, 2)
    assert queue.age == pytest.approx(status.now - throttled.status().submitted_at, abs=0.002)
    assert metric(fleet, "failed_calls_total", tool="(unknown)", status="invalid") == 1
    series = wait_until(
        lambda: (each := fleet.series()) and sum(p.errors for p in each.points) == 53 and each
    )
    assert [point.at - series.points[0].at for point in series.points] == list(range(0, 3600, series.step))
    assert (series.points[0].waiting, series.points[-1].waiting) == (None, 85)
    fleet.pause_tool("five_at_once", by="desk-1")
    assert metric(fleet, "queue_demand", queue="default") == 5

    for batch in (throttled, retrying):
        batch.cancel()
    assert [(each.depth, each.age, each.retrying) for each in fleet.status().queues] == [(0, 0, 0)]


@pytest.mark.parametrize("seconds", [0.02, 380, 5000, 200_000])
def test_a_percentile_is_never_below_the_time_that_calls_took(site, seconds):
    fleet, tally = site.fleet(), Tally()
    tally.add("slow", "ok", seconds)

    async def count() -> ToolCounts:
        await tally.send(fleet.aio.ledger)
        return (await fleet.aio.ledger.monitor.total_counts())["slow"]

    assert seconds <= percentile(wait_for(count()), 0.99) <= 6 * seconds


def test_a_call_that_the_ledger_itself_ends_as_lost_is_counted_and_logged(fleet, served, who):
    before, calls = fleet.status().lost_calls, [call("send_email", to="x")]
    fleet.batch(fleet.run(calls, key=who, identity=who).batch_id).delete()
    again = fleet.run(calls, key=who, identity=who)
    assert (again[0].status, fleet.status().lost_calls) == ("lost", before + 1)
    wait_until(
        lambda: f"{again.batch_id}, to send_email for identity '{who}', is lost" in served.workers[0].log
    )
    assert fleet.replay(again.batch_id, 0, by="desk-1", confirm=True).wait(30)[0].ok
    assert (len(served.entries("email")), fleet.status().lost_calls) == (2, before)


def test_the_latest_progress_shows_and_a_chatty_tool_costs_few_scripts(site, redis_server):
    site.worker("tests.broker.operations.tools:registry", runners=1)
    fleet, gate = site.fleet(), site.folder / "gate"

    def exchanges():
        (runner,) = redis_server.client.zrange(f"{site.namespace}:runners", 0, -1)
        return int(redis_server.client.hget(f"{site.namespace}:runner:{runner}", "exchange"))

    batch = fleet.submit([call("chatty", reports=20_000, until=str(gate))])
    wait_until(lambda: (progress := fleet.call(batch.id, 0).progress) and progress.done == 20_000)
    assert batch.status().calls[0].progress.message == "rows"
    assert exchanges() < 500
    gate.touch()
    assert batch.wait(30)[0].ok
