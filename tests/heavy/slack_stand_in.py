"""Slack on loopback: the Web API methods that a bot calls, and the signed requests that a click makes."""

import hmac
import itertools
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import httpx
from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from slack_sdk.models.views import View

CHANNEL = "C0APPROVALS"


class _Api(BaseHTTPRequestHandler):
    def do_POST(self):
        slack, raw = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.headers["authorization"] == f"Bearer {slack.token}":
            answer = slack.answer(self.path.strip("/"), json.loads(raw) if raw.startswith(b"{") else {})
        else:
            answer = {"error": "invalid_auth"}
        body = json.dumps({"ok": "error" not in answer, **answer}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Slack(ThreadingHTTPServer):
    def __init__(self, bot_url):
        super().__init__(("127.0.0.1", 0), _Api)
        self.url, self.bot_url = f"http://127.0.0.1:{self.server_port}/", bot_url
        self.token, self.signing_secret = f"xoxb-{os.urandom(8).hex()}", os.urandom(16).hex()
        self.messages, self.ephemeral, self.views, self.refused_text = {}, [], [], None
        self._stamps = itertools.count(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, method, fields):
        try:  # The SDK's own models know Block Kit's limits.
            for block in Block.parse_all(fields.get("blocks")):
                block.validate_json()
            if "view" in fields:
                View(**fields["view"]).validate_json()
        except SlackObjectFormationError:
            return {"error": "invalid_blocks"}
        if self.refused_text and self.refused_text in json.dumps(fields):
            return {"error": "internal_error"}
        match method:
            case "auth.test":
                return {"team_id": "T1", "user_id": "UBOT", "bot_id": "B1"}
            case "views.open":
                self.views.append(fields["view"])
                return {}
            case "chat.postEphemeral":
                self.ephemeral.append(fields)
                return {}
            case "chat.update" if fields["ts"] not in self.messages:
                return {"error": "message_not_found"}
            case "chat.postMessage" | "chat.update":
                ts = fields.get("ts") or f"1700000000.{next(self._stamps):06}"
                self.messages[ts] = fields | {"ts": ts}
                return {"ts": ts}
        return {"error": "unknown_method"}

    def click(self, user, message, action_id, **signing):
        (button,) = [each for each in buttons_of(message) if each["action_id"] == action_id]
        action = {
            "type": "block_actions",
            "trigger_id": "1.2.3",
            "channel": {"id": CHANNEL},
            "actions": [button],
        }
        return self._send(user, action, **signing)

    def submit(self, user, view, text):
        (field,) = view["blocks"]
        state = {"values": {field["block_id"]: {field["element"]["action_id"]: {"value": text}}}}
        return self._send(user, {"type": "view_submission", "view": view | {"state": state}})

    def _send(self, user, payload, secret=None, age=0):
        body = urlencode({"payload": json.dumps(payload | {"team": {"id": "T1"}, "user": {"id": user}})})
        stamp = str(int(time.time()) - age)
        signature = hmac.digest(
            (secret or self.signing_secret).encode(), f"v0:{stamp}:{body}".encode(), "sha256"
        )
        headers = {
            "content-type": "application/x-www-form-urlencoded",
            "x-slack-request-timestamp": stamp,
            "x-slack-signature": f"v0={signature.hex()}",
        }
        return httpx.post(
            self.bot_url, content=body, headers=headers, trust_env=False, timeout=60
        ).status_code


def text_of(message):
    return "\n".join(block["text"]["text"] for block in message["blocks"] if block["type"] == "section")


def buttons_of(message):
    return [button for block in message["blocks"] for button in block.get("elements", ())]
