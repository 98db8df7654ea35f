"""Prometheus metrics. They are read from Redis at each scrape, so every replica reports the whole fleet."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.monitor import ToolCounts
from toolfleet_broker.ledger.server import Memory
from toolfleet_broker.monitor.fleet_status import Overview, read_overview
from toolfleet_broker.monitor.statistics import BUCKETS, cumulative

_BOUNDS = [*map(floatToGoString, BUCKETS), "+Inf"]


class _Scrape(list[Metric]):
    def collect(self) -> list[Metric]:
        return self


async def read_metrics(ledger: Ledger, waiting_requests: int) -> bytes:
    fleet, counts = await read_overview(ledger), await ledger.monitor.total_counts()
    own = GaugeMetricFamily(
        "toolfleet_gateway_waiting_requests", "Long polls and streams on this replica.", waiting_requests
    )
    failures, memory = _failures(fleet, counts), _memory(fleet, await ledger.server.memory())
    return generate_latest(
        _Scrape([*_fleet(fleet), *_queues(fleet), *_attempts(counts), *failures, *memory, own])
    )


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"toolfleet_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _fleet(fleet: Overview) -> Iterator[Metric]:
    workers = fleet.workers
    for name, text, value in (
        ("workers", "Running workers.", len(workers)),
        ("slots", "Calls that the workers can run at once.", sum(each.concurrency for each in workers)),
        ("running_calls", "Calls that hold a slot.", sum(each.running for each in workers)),
        ("dead_workers", "Workers whose lease ran out in the last day.", len(fleet.dead_workers)),
        ("pending_approvals", "Approvals that wait for a decision.", fleet.pending_approvals),
    ):
        yield GaugeMetricFamily(f"toolfleet_{name}", text, value)
    depths = dict.fromkeys(fleet.catalog, 0) | fleet.depths
    yield _gauge("tool_waiting_calls", "Calls that wait for a slot or under a limit.", "tool", depths)
    retrying = {tool: fleet.retrying[tool] for tool in fleet.catalog}
    yield _gauge("tool_retrying_calls", "Calls in a back-off.", "tool", retrying)
    paused = {tool: tool in fleet.paused for tool in fleet.catalog}
    yield _gauge("tool_paused", "1 while an operator has the tool paused.", "tool", paused)


def _queues(fleet: Overview) -> Iterator[Metric]:
    queues = fleet.queues
    demand = {
        queue.name: queue.depth + sum(each.running for each in fleet.workers if queue.name in each.queues)
        for queue in queues
    }
    for tool in fleet.paused:  # More workers would not run these.
        if fleet.depths[tool]:
            demand[fleet.queue_of(tool)] -= fleet.depths[tool]
    for name, text, values in (
        ("demand", "Waiting calls, plus those its workers are running. Autoscale on this.", demand),
        ("waiting_calls", "Calls that wait for a slot or under a limit.", {q.name: q.depth for q in queues}),
        ("age_seconds", "How long the oldest call has waited.", {q.name: q.age for q in queues}),
        ("workers", "Workers that serve the queue.", {q.name: q.workers for q in queues}),
    ):
        yield _gauge(f"queue_{name}", text, "queue", values)


def _attempts(tools: Mapping[str, ToolCounts]) -> Iterator[Metric]:
    total = CounterMetricFamily(
        "toolfleet_attempts", "Attempts, by how they ended.", labels=["tool", "status"]
    )
    times = HistogramMetricFamily(
        "toolfleet_attempt_duration_seconds", "Time of an attempt.", labels=["tool"]
    )
    for name, counts in sorted(tools.items()):
        for status, count in sorted(counts.statuses.items()):
            total.add_metric([name, status], count)
        times.add_metric([name], list(zip(_BOUNDS, cumulative(counts), strict=True)), counts.seconds)
    yield from (total, times)


def _failures(fleet: Overview, tools: Mapping[str, ToolCounts]) -> Iterator[Metric]:
    failed = CounterMetricFamily(
        "toolfleet_failed_calls", "Calls that did not end ok, by how they ended.", labels=["tool", "status"]
    )
    for name in sorted({*fleet.catalog, *tools}):
        # A counter that first appears at 1 shows no increase, so `lost` is there from 0.
        for status, count in sorted({"lost": 0, **tools.get(name, ToolCounts()).endings}.items()):
            failed.add_metric([name, status], count)
    yield failed
    totals = fleet.failures
    text = "Lost calls that nobody has replayed or dealt with. Alert on this."
    yield GaugeMetricFamily("toolfleet_lost_calls", text, totals.lost)
    yield GaugeMetricFamily("toolfleet_kept_failures", "Failed calls that are kept.", totals.kept)
    text = "Failed calls that were removed early, to keep within the bounds."
    yield CounterMetricFamily("toolfleet_failures_let_go", text, totals.let_go)


def _memory(fleet: Overview, memory: Memory) -> Iterator[Metric]:
    for name, text, value in (
        ("redis_used_bytes", "The memory that Redis uses.", memory.used),
        ("redis_max_bytes", "Its maxmemory, or 0.", memory.most),
        (
            "held_back",
            "1 while Redis is full, lacks a replica or lost writes.",
            bool(fleet.held_back(memory)),
        ),
    ):
        yield GaugeMetricFamily(f"toolfleet_{name}", text, value)
