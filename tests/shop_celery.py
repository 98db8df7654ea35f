"""A user's own Celery app. It does not import toolfleet."""

import json
import os

from celery import Celery


def make_app(url, queue, **conf):
    app = Celery("shop", broker=url, backend=url, set_as_current=False)
    app.conf.update(
        task_default_queue=queue, task_routes={"shop.routed": {"queue": f"{queue}-routed"}}, **conf
    )

    def gather(results):
        with open(os.environ["JOURNAL"], "a") as journal:
            journal.write("body\n")
        return [[result["status"], result["value"]] for result in results]

    app.task(name="shop.gather", shared=False, lazy=False)(gather)
    app.task(name="shop.routed", shared=False, lazy=False, bind=True)(routed)
    app.task(name="shop.wrap", shared=False, lazy=False)(wrap)
    return app


def routed(task, results):
    return task.request.delivery_info["routing_key"]


def wrap(value=None):
    return {"status": "theirs", "value": value}


if "SHOP" in os.environ:
    app = make_app(**json.loads(os.environ["SHOP"]))
    app.on_after_finalize.connect(lambda **_: print("is ready", flush=True), weak=False)
