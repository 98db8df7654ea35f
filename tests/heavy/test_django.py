"""Django tools on a real Postgres at its defaults."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

import psycopg
import pytest

from tests.processes import free_port, wait_until
from tests.tools import call

OTHERS = "from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()"


@pytest.fixture(scope="module")
def postgres(program):
    """A connection to it."""
    user = "nobody" if os.getuid() == 0 else None  # Postgres refuses to run as root.
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run(
            [program("initdb"), "-D", "data", "-U", "shop", "-A", "trust", "-N"], check=True, **options
        )
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]

        def connect():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(
                    host="127.0.0.1", port=port, user="shop", dbname="postgres", autocommit=True
                )

        with subprocess.Popen(command, **options) as server:
            try:
                with wait_until(connect) as connection:
                    yield connection
            finally:
                server.send_signal(signal.SIGINT)


@pytest.fixture
def shop(site, postgres):
    site.worker("tests.heavy.django_tools:tools", postgres_port=postgres.info.port)
    return site.fleet()


def connections(postgres):
    return postgres.execute(f"select count(*) {OTHERS}").fetchone()[0]


def drop_connections(postgres):
    postgres.execute(f"select pg_terminate_backend(pid) {OTHERS}")
    wait_until(lambda: not connections(postgres))


def test_a_tool_reconnects_after_postgres_drops_its_connection(shop, postgres):
    calls = [call("query"), call("query_in_child")] * 4
    assert all(result.ok for result in shop.run(calls))
    wait_until(lambda: not connections(postgres))

    cut = shop.submit([call("query", seconds=60), call("query_in_child", seconds=60)])
    wait_until(lambda: connections(postgres) == 2)
    drop_connections(postgres)
    assert {result.status for result in cut.wait(30)} == {"error"}
    assert all(result.ok for result in shop.run(calls))


def test_an_async_tool_reconnects_after_one_failure_in_its_runner(site, postgres):
    site.worker("tests.heavy.django_tools:tools", postgres_port=postgres.info.port, runners=1)
    fleet = site.fleet()
    assert fleet.run([call("query_async")])[0].ok
    drop_connections(postgres)
    assert [fleet.run([call("query_async")])[0].status for _ in range(3)] == ["error", "ok", "ok"]


def test_150_parallel_calls_succeed_and_leave_room_for_other_clients(shop, postgres):
    batch, most = shop.submit([call("query", seconds=1)] * 150), 0
    while not batch.status().done:
        most = max(most, connections(postgres))
    assert {result.status for result in batch.wait()} == {"ok"}
    assert 32 < most < 80  # A connection that has closed is listed for a moment longer.
