import base64
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from tests.processes import wait_until
from tests.tools import call
from toolfleet_broker.client.webhooks import check_webhook

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.received.put(
                (self.path, self.headers["webhook-id"], Webhook(SECRET).verify(body, dict(self.headers)))
            )
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.send_header("location", "/elsewhere")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.statuses = queue.Queue(), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_webhooks_are_signed_and_retried_from_the_ledger(site, receiver):
    hooks = {"webhook_secret": SECRET, "webhook_allow": f"{receiver.url}/done"}
    worker, fleet = site.worker(approval_webhook=f"{receiver.url}/asked", **hooks), site.fleet()
    batch = fleet.submit([call("refund", order_id="A", amount=500)], webhook=f"{receiver.url}/done/1")
    path, _, event = receiver.received.get(timeout=30)
    assert (path, event["type"], event["data"]["arguments"]["amount"]) == (
        "/asked",
        "approval.requested",
        500,
    )

    receiver.statuses.append(307)
    fleet.approvals.approve(event["data"]["id"], by="desk-1")
    refused = receiver.received.get(timeout=30)
    worker.stop()
    site.worker(**hooks)
    path, message_id, event = receiver.received.get(timeout=30)
    assert (path, message_id) == refused[:2] == ("/done/1", message_id)
    assert (event["type"], event["data"]["id"]) == ("batch.finished", batch.id)
    assert event["data"]["results"] == batch.wait().to_dicts()


def test_a_worker_sends_only_where_its_own_settings_allow(site, receiver):
    worker = site.worker(webhook_secret=SECRET, webhook_allow=f"{receiver.url}/done")
    with pytest.raises(ValueError, match="TOOLFLEET_WEBHOOK_ALLOW"):
        site.fleet().submit([], webhook=f"{receiver.url}/admin")
    site.fleet(webhook_allow=receiver.url).run([], webhook=f"{receiver.url}/admin")
    wait_until(lambda: "TOOLFLEET_WEBHOOK_ALLOW" in worker.log)
    assert receiver.received.empty()


def test_a_worker_without_a_secret_refuses_to_start(site):
    worker = site.worker(wait=False, webhook_allow="https://shop.test/hooks")
    assert worker.process.wait(60) == 2
    assert "TOOLFLEET_WEBHOOK_SECRET" in worker.log


@pytest.mark.parametrize(
    "url",
    [
        "http://shop.test/hooks",
        "https://shop.test.other.test/hooks",
        "https://shop.test@other.test/hooks",
        "https://shop.test:8443/hooks",
        "https://shop.test/hooks2",
        "https://shop.test/hooks/../admin",
        "https://shop.test/hooks/%2e%2e/admin",
        "https://shop.test/hooks/\r\nx",
        "https://shop.test\\@other.test/hooks",
    ],
)
def test_a_url_that_only_resembles_an_allowed_one_is_refused(url):
    check_webhook("https://shop.test/hooks/7?a=b", ["https://shop.test/hooks"])
    with pytest.raises(ValueError, match="not under any"):
        check_webhook(url, ["https://shop.test/hooks"])
