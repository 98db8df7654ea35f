"""Dramatiq, a message a call, with blocking reads of its Redis results."""

import threading
import time

import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks.systems import POLL, URL

client = redis.Redis.from_url(URL, max_connections=2000, socket_timeout=None)
broker = RedisBroker(client=client)
broker.add_middleware(Results(backend=RedisBackend(client=client), store_results=True))
dramatiq.set_broker(broker)


@dramatiq.actor
def echo(value):
    return value


def connect():
    def run(tool, values):
        messages = [broker.get_actor(tool).send(value) for value in values]
        return [message.get_result(block=True, timeout=120_000) for message in messages]

    return run


if __name__ == "__main__":
    worker = dramatiq.Worker(broker, worker_threads=8)
    worker.queue_prefetch = max(worker.queue_prefetch, 256)
    worker.start()
    # An idle consumer otherwise backs off for up to a second between polls.
    while not all(thread.consumer for thread in worker.consumers.values()):
        time.sleep(POLL)
    for thread in worker.consumers.values():
        thread.consumer.timeout = POLL * 1000
    threading.Event().wait()
