"""The least that Redis can do for a call: a `SET` and a `GET` of its argument, then of its result."""

from uuid import uuid4

from redis import Redis

from benchmarks.systems import URL


def connect():
    client = Redis.from_url(URL, decode_responses=True)

    def pass_through(key, value):
        client.set(key, value)
        return client.get(key)

    def call(value):
        key = uuid4().hex
        return pass_through(key, pass_through(key, value))

    return lambda tool, values: [call(value) for value in values]
