"""What is measured, and what each figure is compared with."""

from dataclasses import dataclass, field

NAMES = {
    "fleet": "toolfleet",
    "taskiq_streams": "taskiq",
    "dramatiq_redis": "Dramatiq",
    "saq_redis": "SAQ",
    "celery_chord": "Celery chord",
}
PEERS = [system for system in NAMES if system != "fleet"]


@dataclass(frozen=True)
class Trial:
    """One load on one system. `load` has the fields of `Load`; `beside` is what else has to run."""

    system: str
    load: tuple
    slots: int = 100
    beside: str = ""


def trial(system, slots=100, beside="", **load):
    return Trial(system, tuple(sorted(load.items())), slots, beside)


def ours(**load):
    return trial("fleet", **load)


def peers(**load):
    return {NAMES[system]: trial(system, **load) for system in PEERS}


@dataclass(frozen=True)
class Row:
    """`target` is how many times better than the best of `others` toolfleet should be."""

    key: str
    title: str
    ours: Trial
    others: dict = field(default_factory=dict)
    target: float | None = None
    figure: str = "rate"


IDLE = {"in_flight": 1, "pause": 0.005, "seconds": 4}
NAPS = {"tool": "nap", "batch": 1000, "in_flight": 1}
MANY = {"processes": 16, "in_flight": 1}
FETCH = {"tool": "fetch"}
WHOLE = {"taskiq, a batch in one task": trial("taskiq_streams", tool="whole_batch")}


def only(system, **load):
    return {NAMES[system]: trial(system, **load)}


COMPARED = [
    Row("eights", "No-op async calls, batches of 8, 32 in flight", ours(), peers(), 10),
    Row("whole", "The same, against a whole batch in one task", ours(), WHOLE, 1.5),
    Row("ones", "Batches of 1, 32 in flight", ours(batch=1), peers(batch=1), 4),
    Row("idle", "One batch of 8 on an idle fleet, p50", ours(**IDLE), peers(**IDLE), 3, "p50"),
    Row("idle", "The same, p99", ours(**IDLE), peers(**IDLE), 2, "p99"),
    Row("naps", "1,000 calls that each wait 100 ms", ours(**NAPS), peers(slots=1000, **NAPS), 4, "p50"),
    Row(
        "sync",
        "Sync tools, `Fleet` from 32 threads",
        ours(tool="echo_sync", interface="sync"),
        only("dramatiq_redis"),
        5,
    ),
    Row("many", "16 producer processes, one batch each", ours(**MANY), peers(**MANY), 5),
    Row(
        "openapi",
        "OpenAPI tool, 50 ms server, 256 at once",
        ours(**FETCH),
        only("taskiq_streams", slots=256, **FETCH),
        5,
    ),
    Row(
        "http",
        "Through the gateway (peers without HTTP)",
        ours(interface="http", beside="gateway"),
        peers(),
        4,
    ),
    Row(
        "chord",
        "Celery's `chord` over tool signatures",
        ours(interface="chord", beside="celery"),
        only("celery_chord"),
        1,
    ),
    Row(
        "approval",
        "An approval decided, to its result, p50",
        ours(tool="gated", interface="approval", batch=1, **IDLE),
        {"an ungated call": ours(batch=1, **IDLE)},
        0.5,
        "p50",
    ),
]

ALONE = [
    Row("fsync", "With `appendfsync always`", ours(beside="fsync")),
    Row("child", "`process=True` tools", ours(tool="echo_child")),
    Row("mcp", "MCP tool over stdio", ours(tool="echo_mcp")),
    Row("process", "`execute_tool_calls` in process", ours(interface="process")),
    *(
        Row("sizes", f"Batches of {size:,}, 1 in flight", ours(batch=size, in_flight=1))
        for size in (100, 1000, 10_000)
    ),
    *(
        Row("payloads", f"Payloads of {name}, 4 batches in flight", ours(payload=size, in_flight=4))
        for name, size in (("100 B", 100), ("10 KB", 10_000), ("1 MB", 1_000_000))
    ),
]
