"""A user's own Celery app. It does not import toolfleet."""

import json
import os
import time
from datetime import date
from pathlib import Path

from celery import Celery


def make_app(url, queue, backend=None, **conf):
    app = Celery("shop", broker=url, backend=backend or url, set_as_current=False)
    app.conf.update(
        task_default_queue=queue, task_routes={"shop.routed": {"queue": f"{queue}-routed"}}, **conf
    )
    for function in (gather, wrap, alarm, wait_for_file):
        app.task(name=f"shop.{function.__name__}", shared=False, lazy=False)(function)
    for function in (routed, quote):
        app.task(name=f"shop.{function.__name__}", shared=False, lazy=False, bind=True)(function)
    return app


def note(line):
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(f"{line}\n")


def gather(results):
    note("body")
    return [[result["status"], result["value"]] for result in results]


def alarm(task_id):
    note(f"alarm {task_id}")


def wait_for_file(until: str):
    note(f"waiting {os.getpid()}")
    while not Path(until).exists():
        time.sleep(0.01)
    return {"status": "theirs", "value": "waited"}


def quote(task, nights: int, arrival: date | None = None):
    """Price a stay.

    Args:
        nights: How long it is.
    """
    if nights < 1:
        raise ValueError("a stay takes a night")
    return {"price": 80 * nights, "weekday": arrival and arrival.weekday(), "pid": os.getpid()}


def routed(task, results):
    return task.request.delivery_info["routing_key"]


def wrap(value=None):
    return {"status": "theirs", "value": value}


if "SHOP" in os.environ:
    app = make_app(**json.loads(os.environ["SHOP"]))
