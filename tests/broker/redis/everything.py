"""One pass over what a fleet does, for tests that change the Redis under it."""

import celery

from tests.processes import wait_until
from tests.tools import call
from toolfleet import celery_app


def use_batches_and_approvals(fleet):
    assert [result.value for result in fleet.run([call("echo", value=n) for n in range(8)])] == list(range(8))
    batch = fleet.submit([call("echo", value="gated")], approver="pause")
    next(fleet.approvals.consume(timeout=60)).approve(by="desk-1")
    assert batch.wait(60)[0].value == "gated"
    assert fleet.status().workers and fleet.tools()


def use_celery(site, fleet):
    """A task, a group, a chord and remote control."""
    header = [fleet.signature(call("echo", value=number)) for number in range(3)]
    assert header[0].clone().delay().get(timeout=60)["value"] == 0
    group = celery.group([each.clone() for each in header], app=header[0].app).delay()
    assert [each["value"] for each in group.get(timeout=60)] == [0, 1, 2]

    app = celery_app([], site.url, namespace=site.namespace)
    wait_until(lambda: app.control.ping(limit=1), what="remote control")

    celery.chord(header, header[0].app.signature("body", queue="bodies"), app=header[0].app).delay()
    with app.connection_for_read() as connection, connection.SimpleQueue("bodies", no_ack=True) as bodies:
        (results,), _, _ = bodies.get(timeout=60).payload
    assert [each["value"] for each in results] == [0, 1, 2]
