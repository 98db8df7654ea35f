"""The SDK loops, run as programs: the real SDK, a scripted model on loopback, and a worker on the shop."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.data import ROOT
from tests.processes import Site, wait_until

EXAMPLES = ROOT / "examples"
CALLS = [
    ("a", "find_order", {"order_id": "A-1001"}),
    ("b", "find_order", {"order_id": "Z-9"}),
    ("c", "refund", {"order_id": "A-1001", "amount": 250}),
    ("d", "check_stock", {"item": "kettle"}),
]


@pytest.fixture(scope="module")
def shop(redis_server, tmp_path_factory):
    site = Site(redis_server.url, tmp_path_factory.mktemp("shop"))
    try:
        site.worker(str(EXAMPLES / "shop.py"))
        yield site
    finally:
        site.close()


class ScriptedModel(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        body = json.dumps(self.server.replies.pop(0)).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def converse(shop, script, replies):
    """Run the script, approve its refund, and return the model's last request."""
    with HTTPServer(("127.0.0.1", 0), ScriptedModel) as model:
        model.replies, model.requests = replies, []
        threading.Thread(target=model.serve_forever, daemon=True).start()
        env = shop.env() | {"no_proxy": "*"}
        for provider in ("OPENAI", "ANTHROPIC"):
            env[f"{provider}_BASE_URL"] = f"http://127.0.0.1:{model.server_port}"
            env[f"{provider}_API_KEY"] = "unused"
        command = [sys.executable, EXAMPLES / script, "scripted", "Refund A-1001."]
        program, fleet = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True), shop.fleet()
        try:
            wait_until(lambda: fleet.approvals.count() or program.poll() is not None, timeout=60)
            (approval,) = fleet.approvals.pending()
            assert (approval.identity, len(model.requests)) == ("customer-7", 1)
            approval.approve(by="desk-1")
            assert program.communicate(timeout=60)[0] == "Refunded.\n"
        finally:
            program.kill()
            program.wait()
            model.shutdown()
    return model.requests[-1]


def assert_answers(answers):
    assert list(answers) == ["a", "b", "c", "d"]
    assert json.loads(answers["a"])["status"] == "delivered"
    assert answers["b"].startswith("Error") and "no order Z-9" in answers["b"]
    assert (answers["c"], answers["d"]) == ("refunded 250.00 on A-1001", "12")


def test_the_openai_loop_hands_each_result_back(shop):
    def completion(finish_reason, **message):
        choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}
        return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}

    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments in CALLS
    ]
    replies = [completion("tool_calls", tool_calls=calls), completion("stop", content="Refunded.")]
    sent = converse(shop, "openai_loop.py", replies)
    _, asked, *answers = sent["messages"]
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["check_stock", "find_order", "refund"]
    assert asked["tool_calls"] == calls
    assert_answers({answer["tool_call_id"]: answer["content"] for answer in answers})


def test_the_anthropic_loop_hands_each_result_back(shop):
    def message(stop_reason, text, *blocks):
        head = {"id": "1", "type": "message", "role": "assistant", "model": "m", "stop_reason": stop_reason}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return head | {"usage": usage, "content": [{"type": "text", "text": text}, *blocks]}

    calls = [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in CALLS]
    cut_off = {"type": "tool_use", "id": "z", "name": "refund", "input": {"order_id": "A-1002", "amount": 4}}
    replies = [
        message("tool_use", "Let me look.", *calls),
        message("max_tokens", "And the other.", cut_off),
        message("end_turn", "Refunded."),
    ]
    sent = converse(shop, "anthropic_loop.py", replies)
    _, asked, answered, _, refused = sent["messages"]
    assert "cut off" in refused["content"][0]["content"]
    assert sent["tools"][-1]["input_schema"]["required"] == ["order_id", "amount"]
    assert asked["content"][1:] == calls
    assert [block["is_error"] for block in answered["content"]] == [False, True, False, False]
    assert_answers({block["tool_use_id"]: block["content"] for block in answered["content"]})
