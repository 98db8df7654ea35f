"""A user's Celery app whose broker is RabbitMQ, beside a fleet on Redis."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.processes import clean_env, free_port, wait_until
from tests.shop_celery import make_app
from tests.tools import call
from tests.worker.shops import start_shop, start_worker_that_knows

PASSWORD = "rabbit-password-7f3a"
TOOLS = """
from tests.shop_celery import app
from toolfleet import from_celery_task

tools = [
    from_celery_task(app.tasks["shop.quote"]),
    from_celery_task(app.tasks["shop.wait_for_file"]),
]
"""


class Rabbit:
    def __init__(self, folder, server, epmd):
        self.port, names_port = free_port(), free_port()
        self.url = f"amqp://shop:{PASSWORD}@127.0.0.1:{self.port}//"
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\ndefault_user = shop\ndefault_pass = {PASSWORD}\n"
        )
        self._env = clean_env(
            HOME=folder,
            ERL_EPMD_PORT=names_port,
            RABBITMQ_NODENAME="shop@localhost",
            RABBITMQ_DIST_PORT=free_port(),
            RABBITMQ_CONFIG_FILE=folder / "rabbitmq.conf",
            RABBITMQ_ENABLED_PLUGINS_FILE=folder / "plugins",
            RABBITMQ_MNESIA_BASE=folder / "data",
            RABBITMQ_LOG_BASE=folder / "logs",
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+S 1 +sbwt none -start_epmd false "
            "-kernel inet_dist_use_interface {127,0,0,1}",
        )
        # Erlang would start its name server as a daemon, which would outlive the test.
        self._names = subprocess.Popen([epmd, "-address", "127.0.0.1", "-port", str(names_port)])
        self._server, self._log = server, folder / "output"

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [self._server], env=self._env, stdout=log, stderr=log, start_new_session=True
            )
        wait_until(self._listens, timeout=120, what="RabbitMQ to start")

    def _listens(self):
        assert self._process.poll() is None, self._log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self):
        self.kill()
        self._names.kill()
        self._names.wait()


@pytest.fixture(scope="module")
def rabbit(program, tmp_path_factory):
    rabbit = Rabbit(tmp_path_factory.mktemp("rabbit"), program("rabbitmq-server"), program("epmd"))
    try:
        rabbit.start()
        yield rabbit
    finally:
        rabbit.close()


@pytest.fixture
def options(rabbit, site):
    return {"url": rabbit.url, "backend": "rpc://", "queue": f"shop-{site.namespace}"}


def take_messages(app):
    """Each waiting message's task id and first argument."""
    with app.connection_for_read() as connection:
        queue = app.amqp.queues[app.conf.task_default_queue](connection.default_channel)
        queue.declare()
        return [
            (each.headers["id"], each.payload[0][0]) for each in iter(lambda: queue.get(no_ack=True), None)
        ]


def test_then_reaches_rabbitmq_and_its_password_never_reaches_redis(site, options, redis_server):
    app, fleet = start_shop(site, **options), site.fleet()
    body = app.tasks["shop.gather"].s() | app.tasks["shop.wrap"].s()
    with pytest.raises(ValueError, match="TOOLFLEET_CELERY_APPS"):
        fleet.submit([call("echo", value=1)], then=body)

    with redis_server.client.monitor() as monitor:
        worker = start_worker_that_knows(site, **options)
        answer = body.freeze()
        fleet.submit([call("echo", value=1), call("nothing")], then=body)
        assert answer.get(60)["value"] == [["ok", 1], ["invalid", None]]
        redis_server.client.echo("the end")
        commands = "".join(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert "shop.gather" in commands
    assert PASSWORD not in commands + worker.log


def test_a_body_that_is_sent_again_after_a_crash_has_the_same_task_id(site, options):
    app = make_app(**options)
    command = ["env", f"SHOP={json.dumps(options)}", sys.executable, "-m", "tests.chaos.chord_mutants"]
    command += ["die_after_sending_elsewhere", "worker", "tests.tools:registry"]
    victim = site.worker(command=command, celery_apps="tests.shop_celery:app", runners=1, lease=1)
    batch = site.fleet().submit([call("echo", value=1)], then=app.tasks["shop.gather"].s())
    assert victim.process.wait(60) == -9
    start_worker_that_knows(site, **options)
    sent = []
    wait_until(lambda: sent.extend(take_messages(app)) or len(sent) == 2, timeout=60)
    assert sent[0] == sent[1]
    assert sent[0][1] == batch.wait().to_dicts()


def test_a_task_as_a_tool_runs_on_its_own_workers_and_is_revoked_with_its_call(site, options):
    start_shop(site, pool="prefork", **options)
    shop, fleet = site.workers[-1], site.fleet()
    (site.folder / "shop_tools.py").write_text(TOOLS)
    start_worker_that_knows(site, "shop_tools:tools", **options)
    try:
        priced, failed = fleet.run(
            [call("quote", nights=2, arrival="2027-01-04"), call("quote", nights=0)], timeout=30
        )
        assert (priced.value["price"], priced.value["weekday"]) == (160, 0)
        assert (failed.status, "a stay takes a night" in failed.content) == ("error", True)

        # Its worker has one process, so the next task runs only if this one was stopped.
        endless = call("wait_for_file", until="never")
        (result,) = fleet.run([endless], timeout=3, retries=1)
        assert (result.status, result.attempts) == ("timeout", 1)
        batch = fleet.submit([endless])
        wait_until(lambda: len(site.entries("waiting")) == 2)
        batch.cancel()
        assert fleet.run([call("quote", nights=1)], timeout=60)[0].value["price"] == 80
    finally:
        shop.stop(signal.SIGQUIT)


def test_a_body_waits_for_a_broker_that_is_down(site, options, rabbit):
    app = make_app(**options)
    rabbit.kill()
    worker = start_worker_that_knows(site, **options)
    site.fleet().submit([call("echo", value=1)], then=app.tasks["shop.gather"].s())
    rabbit.start()
    ((_, results),) = wait_until(lambda: take_messages(app), timeout=90)
    assert results[0]["value"] == 1
    assert PASSWORD not in worker.log
