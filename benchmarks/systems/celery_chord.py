"""A stock Celery chord, a task a call: prefork for quick tasks, threads for waiting ones."""

import sys
import time

from celery import Celery, chord

from benchmarks.systems import NAP, URL

app = Celery("bench", broker=URL, backend=URL)
app.conf.update(worker_prefetch_multiplier=64, broker_pool_limit=64)


@app.task(name="echo")
def echo(value):
    return value


@app.task(name="nap")
def nap(value):
    time.sleep(NAP)
    return value


def command(slots):
    pool = ["-P", "threads", "-c", str(slots)] if slots > 100 else ["-c", "2"]
    alone = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    return [sys.executable, "-m", "celery", "-A", __name__, "worker", *pool, *alone]


def connect():
    return lambda tool, values: (
        chord([app.tasks[tool].s(value) for value in values], echo.s()).delay().get(120)
    )
