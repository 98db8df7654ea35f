"""What is measured, and what each figure is compared with."""

import os
from dataclasses import replace

from benchmarks.load import Load
from benchmarks.trials import P50, P99, REDIS_CPU, Figure, Row, Setup, Trial
from benchmarks.work import COMPUTE, LOOKUP, PAGE, TOOLS

NAMES = {
    "ardiq_streams": "ArdiQ",
    "bullmq": "BullMQ",
    "taskiq_streams": "taskiq",
    "dramatiq_redis": "Dramatiq",
    "saq_redis": "SAQ",
    "celery_chord": "Celery",
}
FASTEST = ("ardiq_streams", "bullmq")


def ours(registry="registry", delay=0, replica=False, beside="", paced_by=(), **load):
    return Trial(Setup("fleet", 1, registry, delay, replica), Load(**load), beside, paced_by)


def peers(*systems, delay=0, paced_by=(), **load):
    """Each peer in each of its set-ups. Celery's one worker has a process for each core."""
    return {
        NAMES[system]: [
            Trial(Setup(system, workers, delay=delay), Load(interface=interface, **load), paced_by=paced_by)
            for workers in ((1,) if system == "celery_chord" else (1, 2))
            for interface in (("wait", "poll") if system == "ardiq_streams" else (None,))
        ]
        for system in systems
    }


def mix_peers(delay, paced_by=(), **load):
    """BullMQ is also tried as its docs advise for jobs that compute. Its sandboxes use all the cores."""
    others = peers(*FASTEST, delay=delay, paced_by=paced_by, **load)
    sandboxed = Trial(Setup("bullmq", delay=delay), Load(interface="sandboxed", **load), paced_by=paced_by)
    return others | {"BullMQ": [*others["BullMQ"], sandboxed]}


def workerless(system, **load):
    return Trial(Setup(system, workers=0), Load(**load))


IDLE = {"in_flight": 1, "pause": 0.005}
CPU = {"tool": "compute", "result": PAGE, "in_flight": 8, "seconds": 2}
CORES = os.cpu_count()
BACKLOG = {"registry": "many_tools", "batch": TOOLS, "in_flight": 20}
MEGABYTE = {"payload": 1_000_000, "in_flight": 4, "seconds": 0.6}
FAR = 0.03
DIRECT_MCP = [workerless("mcp_direct", tool="echo_mcp", in_flight=batches) for batches in (4, 32)]
PLAIN = {"plain calls": [ours()]}

MIX = {"tool": "mix", "result": PAGE, "delay": 0.001}
FULL_MIX = Row(
    "mix",
    "An agent's mix, 64 batches in flight",
    ours(in_flight=64, seconds=1.5, **MIX),
    mix_peers(in_flight=64, seconds=1.5, **MIX),
)
PACED_MIX = {"paced_by": tuple(FULL_MIX.rivals), "seconds": 3, "in_flight": 8, **MIX}

HEADLINE = Row("eights", "No-op async calls, batches of 8, 32 in flight", ours(), peers(*NAMES), 4)
ONES = Row("ones", "Batches of 1, 32 in flight", ours(batch=1), peers(*FASTEST, batch=1), 2.5)
IDLE_PEERS = peers(*FASTEST, "dramatiq_redis", **IDLE)

BESIDE_PEERS = [
    HEADLINE,
    Row("whole", "The same, against a whole batch in one task", ours(), peers(*FASTEST, tool="whole_batch")),
    ONES,
    Row("idle", "One batch of 8 on an idle fleet, p50", ours(**IDLE), IDLE_PEERS, 2, P50),
    Row("idle", "The same, against ArdiQ", ours(**IDLE), peers("ardiq_streams", **IDLE), 2.5, P50),
    Row("idle", "The same, p99", ours(**IDLE), IDLE_PEERS, figure=P99),
    FULL_MIX,
    *(
        Row(
            "mix",
            f"The mix at half the best peer's rate, overhead at {percentile}",
            ours(**PACED_MIX),
            mix_peers(**PACED_MIX),
            2,
            Figure(percentile, "ms", less=LOOKUP * 1000),
        )
        for percentile in ("p50", "p99")
    ),
    Row(
        "sync",
        "Sync tools, `Fleet` from 32 threads",
        ours(tool="echo_sync", interface="sync"),
        peers("ardiq_streams", tool="echo_sync") | peers("dramatiq_redis"),
        2,
    ),
    Row(
        "cpu",
        "Sync tools of 5 ms CPU",
        ours(**CPU),
        {"Celery": [Trial(Setup("celery_chord"), Load(interface="group", **CPU))]},
        1,
    ),
    Row(
        "http",
        "Through the gateway (peers without HTTP)",
        ours(interface="http", beside="gateway"),
        peers(*FASTEST),
        2,
    ),
    Row(
        "chord",
        "Celery's `chord` over tool signatures",
        ours(interface="chord", beside="celery"),
        peers("celery_chord"),
        1,
    ),
]

BESIDE_BOUNDS = [
    Row("cpu", "Sync tools of 5 ms CPU", ours(**CPU), {f"all of {CORES} cores": CORES / COMPUTE}, 0.9),
    Row("policies", "Gated tools whose policy approves", ours(tool="approved"), PLAIN, 0.5),
    Row("policies", "Tools with a credential", ours(tool="with_credential"), PLAIN, 0.5),
    Row("policies", "Tools with a `concurrency` limit", ours(tool="with_concurrency"), PLAIN, 0.5),
    Row("policies", "Tools with a `rate_limit`", ours(tool="with_rate_limit"), PLAIN, 0.5),
    Row(
        "backlog",
        "1,000 tools, all with a backlog",
        ours(tool="each_tool", **BACKLOG),
        {"one tool": [ours(**BACKLOG)]},
        0.5,
        REDIS_CPU,
    ),
    Row(
        "far",
        "A batch of 10,000 with Redis 30 ms away",
        ours(delay=FAR, batch=10_000, in_flight=1, seconds=2),
        {"the most allowed": 40},
        1,
        Figure("p50", "round trips", per=FAR * 1000),
    ),
    Row("child", "`process=True` tools", ours(tool="echo_child"), {"the last release": 3900}, 2),
    Row(
        "mcp",
        "An MCP tool over stdio",
        ours(registry="mcp_tools", tool="echo_mcp"),
        {"the official client, directly": DIRECT_MCP},
        0.9,
    ),
    Row(
        "megabyte",
        "Payloads of 1 MB",
        ours(**MEGABYTE),
        {"`SET` and `GET`": [workerless("plain_redis", **MEGABYTE)]},
        0.5,
        REDIS_CPU,
    ),
    Row(
        "approval",
        "An approval decided, to its result, p50",
        ours(tool="gated", interface="approval", batch=1, **IDLE),
        {"an ungated call": [ours(batch=1, **IDLE)]},
        0.5,
        P50,
    ),
    Row("replica", "Waiting for a replica", ours(replica=True), {"no replica": [ours()]}),
    Row(
        "replica",
        "The same, one batch on an idle fleet, p50",
        ours(replica=True, **IDLE),
        {"no replica": [ours(**IDLE)]},
        figure=P50,
    ),
]

COSTS = [
    replace(HEADLINE, others={}),
    replace(ONES, others={}),
    Row("fsync", "With `appendfsync always`", ours(beside="fsync")),
    Row("many", "16 producer processes, one batch each", ours(processes=16, in_flight=1)),
    Row("naps", "1,000 calls that each wait 100 ms, 1 in flight", ours(tool="nap", batch=1000, in_flight=1)),
    Row("openapi", "An OpenAPI tool whose server takes 50 ms", ours(tool="fetch")),
    Row("process", "`execute_tool_calls` in process", ours(interface="process")),
    *(
        Row("sizes", f"Batches of {size:,}, 1 in flight", ours(batch=size, in_flight=1))
        for size in (100, 10_000)
    ),
    Row("payloads", "Payloads of 10 KB, 4 in flight", ours(payload=10_000, in_flight=4)),
    Row("megabyte", "Payloads of 1 MB, 4 in flight", ours(**MEGABYTE)),
    Row("unique", "`unique_by`, new values", ours(tool="unique")),
    Row("unique", "`unique_by`, repeats", ours(tool="unique", repeats=True)),
    Row(
        "unique",
        "`unique_by`, new values of 10 KB, 4 in flight",
        ours(tool="unique", payload=10_000, in_flight=4),
    ),
]

ROWS = BESIDE_PEERS + BESIDE_BOUNDS + COSTS
