"""Faults of Redis and of its messages, shared by the tests and the random run."""

import signal
import time
from contextlib import contextmanager

from toolfleet_broker.ledger.scripts import script

LOST_REPLIES = {
    "submit": {"request": script("batches/submit").sha.encode(), "reply": b"stored"},
    "claim": {"request": b'"reports"', "reply": b"seconds"},
    "begin": {"request": b'"kind":"begin"'},
    "pause": {"request": b'"kind":"pause"'},
    "retry": {"request": b'"kind":"retry"'},
    "finish": {"request": b'"kind":"finish"'},
    "publish": {"request": script("messages/publish").sha.encode()},
    "take_approval": {"request": script("approvals/take").sha.encode(), "reply": b"pending"},
    "decide": {"request": script("approvals/decide").sha.encode(), "reply": b"approved"},
}
"""How the proxy knows each step."""
PRODUCER_STEPS = ("submit", "take_approval", "decide")


def restart_redis(rig, seconds):
    rig.redis.kill()
    time.sleep(seconds)
    rig.redis.start()


def stall_redis(rig, seconds):
    rig.redis.process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    rig.redis.process.send_signal(signal.SIGCONT)


def kill_clients(rig):
    for kind in ("normal", "pubsub"):
        rig.redis.client.client_kill_filter(_type=kind, skipme=True)


def flush_scripts(rig):
    rig.redis.client.script_flush()


@contextmanager
def out_of_memory(rig):
    rig.redis.client.config_set("maxmemory", 1)
    try:
        yield
    finally:
        rig.redis.client.config_set("maxmemory", 0)


def slice_queues(rig):
    return rig.redis.client.hkeys(f"{rig.prefix}pools")


def steal_message(rig):
    """Take a slice's message before a worker does. Returns its queue and text, or None."""
    queues = slice_queues(rig)
    return rig.redis.client.brpop(queues, timeout=0.5) if queues else None


def double_message(rig):
    if stolen := steal_message(rig):
        queue, message = stolen
        rig.redis.client.lpush(queue, *[message] * 5)
    return stolen
