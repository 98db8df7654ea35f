"""examples/support_desk.py under uvicorn, with OpenAI's SDK, a scripted model and the shop's worker."""

import base64
import json
import os
import re
import signal
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.data import ROOT
from tests.processes import Site, Worker, free_port, wait_until

EXAMPLES = ROOT / "examples"
SECRET = f"whsec_{base64.b64encode(os.urandom(32)).decode()}"
pytestmark = pytest.mark.timeout(300)


class Model(BaseHTTPRequestHandler):
    """Asks to refund the amount that the customer says, and then repeats what the tool said."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        last = request["messages"][-1]
        self.server.asked.append(last["role"])
        message = {"role": "assistant", "content": last["content"]}
        if last["role"] == "user":
            arguments = json.dumps({"order_id": "A-1001", "amount": float(last["content"])})
            call = {
                "id": "call_0",
                "type": "function",
                "function": {"name": "refund", "arguments": arguments},
            }
            message = {"role": "assistant", "tool_calls": [call]}
        elif (stall := self.server.stall) is not None:
            self.server.stall = None
            stall.wait(60)
            return
        choice = {"index": 0, "finish_reason": "stop", "message": message}
        body = json.dumps(
            {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}
        )
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Desk:
    """The backend at one address, whichever process has it, and everything around it."""

    def __init__(self, site, model):
        self.site, self.model, self.port, self.backend = site, model, free_port(), None
        self.url, self.fleet = f"http://127.0.0.1:{self.port}", site.fleet()
        self.http = httpx.Client(
            base_url=self.url, headers={"X-Customer": "customer-7"}, trust_env=False, timeout=60
        )
        settings = {"webhook_secret": SECRET, "webhook_allow": f"{self.url}/webhooks"}
        self.worker = site.worker(str(EXAMPLES / "shop.py"), **settings)

    def start(self):
        env = self.site.env(webhook_secret=SECRET) | {
            "DESK_MODEL": "scripted",
            "DESK_URL": self.url,
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.model.server_port}",
            "OPENAI_API_KEY": "unused",
            "no_proxy": "*",
        }
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "support_desk:app",
            "--app-dir",
            EXAMPLES,
            "--port",
            str(self.port),
        ]
        self.backend = Worker(command, self.site.folder / "desk.log", env, self.site.folder)
        wait_until(lambda: "running on" in self.backend.log or self.backend.process.poll(), timeout=90)
        assert self.backend.process.poll() is None, self.backend.log

    def say(self, conversation, text, id="1"):
        return self.http.post(f"/conversations/{conversation}/messages", json={"id": id, "text": text})

    def reply(self, conversation):
        return wait_until(
            lambda: self.http.get(f"/conversations/{conversation}").json()["reply"], timeout=120
        )

    def payments(self, amount):
        return len(re.findall(rf"refund \S+: {amount}\.00 on", self.worker.log))


@pytest.fixture(scope="module")
def _desk(redis_server, tmp_path_factory):
    site = Site(redis_server.url, tmp_path_factory.mktemp("desk"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONUNBUFFERED", "1")
        threading.Thread(target=model.serve_forever, daemon=True).start()
        desk = Desk(site, model)
        try:
            desk.start()
            yield desk
        finally:
            desk.backend.kill()
            desk.http.close()
            site.close()
            model.shutdown()


@pytest.fixture
def desk(_desk):
    _desk.model.asked, _desk.model.stall = [], None
    return _desk


@pytest.fixture
def conversation():
    return uuid.uuid4()


@pytest.mark.parametrize(
    ("sig", "amount"), [(signal.SIGKILL, 201), (signal.SIGTERM, 202)], ids=["killed", "shut down"]
)
def test_a_new_process_answers_after_the_approval_and_the_refund_is_paid_once(
    sig, amount, desk, conversation
):
    (approval,) = desk.say(conversation, str(amount)).json()["approvals"]
    desk.backend.stop(sig)
    desk.fleet.batch(desk.fleet.approvals.approve(approval, by="desk-1").batch_id).wait(60)
    desk.start()  # The first webhook found nobody.
    assert desk.reply(conversation) == f"refunded {amount}.00 on A-1001"
    assert (desk.payments(amount), desk.model.asked) == (1, ["user", "tool"])


def test_a_process_that_dies_while_it_resumes_is_replaced(desk, conversation):
    (approval,) = desk.say(conversation, "203").json()["approvals"]
    desk.model.stall = stall = threading.Event()
    desk.fleet.approvals.approve(approval, by="desk-1")
    wait_until(lambda: desk.model.stall is None)
    desk.backend.kill()
    stall.set()
    desk.start()
    assert (desk.reply(conversation), desk.payments(203)) == ("refunded 203.00 on A-1001", 1)


def test_a_message_sent_several_times_at_once_counts_once(desk, conversation):
    with ThreadPoolExecutor() as pool:
        replies = [each.json()["reply"] for each in pool.map(desk.say, [conversation] * 4, ["11"] * 4)]
    assert replies == ["refunded 11.00 on A-1001"] * 4
    assert (desk.payments(11), desk.model.asked) == (1, ["user", "tool"])
    assert (desk.say(conversation, "11", id="2").json()["status"], desk.payments(11)) == ("answered", 2)


def test_the_model_hears_of_a_denial_and_no_message_comes_between(desk, conversation):
    (approval,) = desk.say(conversation, "204").json()["approvals"]
    assert desk.say(conversation, "12", id="2").status_code == 409
    desk.fleet.approvals.deny(approval, by="desk-1", reason="it was used")
    assert (desk.reply(conversation), desk.payments(204)) == ("The call was not approved: it was used", 0)


def test_another_customer_and_an_unsigned_webhook_are_refused(desk, conversation):
    desk.say(conversation, "13")
    path, other = f"/conversations/{conversation}", {"X-Customer": "customer-8"}
    assert desk.http.get(path, headers=other).status_code == 404
    assert (
        desk.http.post(f"{path}/messages", json={"id": "2", "text": "13"}, headers=other).status_code == 404
    )
    event = {"type": "batch.finished", "data": {"session_id": str(conversation)}}
    assert desk.http.post("/webhooks/toolfleet", json=event).status_code == 401


def test_the_guide_quotes_the_example_as_it_is():
    quoted = re.findall(
        r"^```py\n(.*?)^```$", (ROOT / "docs/resuming.md").read_text(), re.MULTILINE | re.DOTALL
    )
    assert [each in (EXAMPLES / "support_desk.py").read_text() for each in quoted] == [True] * 3
