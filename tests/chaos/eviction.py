"""Runs Celery chords on a Redis that a cache keeps evicting, and prints how many got their body."""

import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from statistics import median
from threading import Event

import celery

from tests.processes import RedisServer, Site, wait_until
from tests.tools import call
from tests.worker.shops import start_shop

CHORDS = 200
MAXMEMORY = 32 << 20
CACHED_BYTES = 10_000
CACHED_A_SECOND = 3000


@contextmanager
def a_busy_cache(client):
    def fill():
        began = time.monotonic()
        for number in count():
            if done.wait(began + number / CACHED_A_SECOND - time.monotonic()):
                return
            client.set(f"cached:{number}", "x" * CACHED_BYTES, ex=3600)

    done = Event()
    with ThreadPoolExecutor() as pool:
        filling = pool.submit(fill)
        try:
            wait_until(lambda: client.info("stats")["evicted_keys"])
            yield
        finally:
            done.set()
            filling.result()


def send_chord(fleet, app, file, step):
    """Its own task waits for the file. Its body goes to a queue named after that, which nobody serves."""
    header = [fleet.signature(step, app=app), app.tasks["shop.wait_for_file"].si(str(file))]
    celery.chord(header, app.tasks["shop.gather"].s().set(queue=f"body-{file.name}")).delay()


def measure(site, client):
    site.worker(runners=1)
    fleet, app = site.fleet(), start_shop(site, site.url, task_ignore_result=True)
    files = [site.folder / str(number) for number in range(CHORDS)]
    refund, lags = call("refund", order_id="A", amount=500), []
    with a_busy_cache(client):
        for number, file in enumerate(files):
            send_chord(fleet, app, file, refund if number % 2 else call("echo"))
        time.sleep(30)  # By now, polls are seconds apart.
        for number, file in enumerate(files):
            time.sleep(random.random() / 10)
            file.touch()
            ended = time.monotonic()
            if number % 20 == 0 and client.blmove(*[f"body-{number}"] * 2, 5):
                lags.append(1000 * (time.monotonic() - ended))
        time.sleep(10)
        for approval in fleet.approvals.pending():
            approval.approve(by="desk-1")
        with suppress(AssertionError):
            wait_until(lambda: len(client.keys("body-*")) == CHORDS)
        kept = client.dbsize() / CACHED_A_SECOND
    print(f"Redis evicted {client.info('stats')['evicted_keys']} keys, each about {kept:.1f} s old")
    print(f"{len(client.keys('body-*'))} of {CHORDS} chords got their body")
    print(f"A body followed the user's last task after {median(lags or [0]):.0f} ms, median of {len(lags)}")


def main():
    with tempfile.TemporaryDirectory() as name:
        limit = ("--maxmemory", MAXMEMORY, "--maxmemory-policy", "volatile-lru")
        server = RedisServer(Path(name) / "redis", *limit)
        site = Site(server.url, Path(name))
        try:
            measure(site, server.client)
        finally:
            site.close()
            server.kill()


if __name__ == "__main__":
    main()
