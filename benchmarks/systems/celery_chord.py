"""A stock Celery chord or group, a task a call: on the prefork pool."""

from celery import Celery, chord, group

from benchmarks.systems import POLL, URL
from benchmarks.work import compute

app = Celery("bench", broker=URL, backend=URL)
app.conf.update(worker_prefetch_multiplier=64, broker_pool_limit=64)


@app.task(name="echo")
def echo(value):
    return value


app.task(name="compute")(compute)


def connect(interface="chord"):
    def run(tool, values):
        tasks = [app.tasks[tool].s(value) for value in values]
        canvas = group(tasks) if interface == "group" else chord(tasks, echo.s())
        return canvas.delay().get(120, interval=POLL)  # By default a group's result sleeps for 0.5 s.

    return run
