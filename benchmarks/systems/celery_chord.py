"""A stock Celery chord, a task a call: on the prefork pool."""

from celery import Celery, chord

from benchmarks.systems import URL
from benchmarks.work import compute

app = Celery("bench", broker=URL, backend=URL)
app.conf.update(worker_prefetch_multiplier=64, broker_pool_limit=64)


@app.task(name="echo")
def echo(value):
    return value


app.task(name="compute")(compute)


def connect():
    return lambda tool, values: (
        chord([app.tasks[tool].s(value) for value in values], echo.s()).delay().get(120)
    )
