"""A real `toolfleet serve` process, and clients that hold its tokens."""

import os
import re
import socket

import httpx

from tests.processes import TOOLFLEET, wait_until
from tests.tools import call
from toolfleet_broker.client.background import wait_for
from toolfleet_broker.client.tokens import Tokens


def refund(amount=250, **more):
    """A call that pauses."""
    return call("refund", order_id="A-1", amount=amount, **more)


class Gateway:
    def __init__(self, site, *flags, **settings):
        self.process = site.worker(command=[*TOOLFLEET, "serve", "--port", "0", *flags], **settings)
        self.url = re.search(r"http://[\d.:]+", self.process.log)[0]
        self.site = site
        self.port = httpx.URL(self.url).port
        self.tokens = Tokens(site.fleet().settings)
        self.clients = []

    def client(self, *scopes, name=None, **rights):
        """With a new token of these scopes, or with none. `rights` are its `roles` and `delegate`."""
        client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        if scopes:
            client.name = name or f"{scopes[0]}-{os.urandom(3).hex()}"
            client.token = wait_for(self.tokens.create(client.name, scopes, **rights))
            client.headers["authorization"] = f"Bearer {client.token}"
        self.clients.append(client)
        return client

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def revoke(self, client):
        assert wait_for(self.tokens.revoke(client.name))

    def wait_for_long_waits(self, count):
        """Until just this many long polls and streams are open."""
        scraper = self.client("metrics")
        line = f"toolfleet_gateway_waiting_requests {count}.0\n"
        wait_until(lambda: line in scraper.get("/metrics").text, what=line)

    def close_clients(self):
        while self.clients:
            self.clients.pop().close()


def submit(client, *calls, wait=0, **options):
    response = client.post("/v1/batches", params={"wait": wait}, json={"calls": calls, **options})
    assert response.status_code == 200, response.text
    return response.json()


def approval_of(fleet, batch_id):
    return wait_until(lambda: [each for each in fleet.approvals.pending() if each.batch_id == batch_id])[0]


def problem(response, status):
    """The detail of an RFC 9457 answer with this status."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def events(response):
    """Each server-sent event's fields."""
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif fields:
            yield fields
            fields = {}
