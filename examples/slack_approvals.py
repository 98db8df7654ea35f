"""Posts each approval to a Slack channel, takes people's decisions there, and keeps the message up to date.

It reaches the fleet only through the gateway, with a delegating token. docs/slack.md says how to set it up.
"""

# Slack's libraries are only partly typed.
# pyright: reportUnknownMemberType=false

import json
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import uvicorn
from slack_bolt import Ack, App
from slack_bolt.adapter.asgi import SlackRequestHandler
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler

Json = dict[str, Any]

CHANNEL = os.environ["SLACK_CHANNEL"]
PEOPLE: dict[str, Json] = json.loads(Path(os.environ["APPROVERS_FILE"]).read_bytes())
"""The `name` and `roles` of each Slack user who may decide, by the user's id."""
MOST_IN_A_BLOCK = 3000  # Slack's limit, in characters.
MOST_ARGUMENTS_SHOWN = 3 * MOST_IN_A_BLOCK
MOST_IN_A_REASON = 1000

log = logging.getLogger("slack_approvals")
gateway = httpx.Client(
    base_url=os.environ["GATEWAY_URL"],
    headers={"authorization": f"Bearer {os.environ['GATEWAY_TOKEN']}"},
    timeout=45,  # The gateway keeps a quiet stream alive every 15 seconds.
)
slack = WebClient(os.environ["SLACK_BOT_TOKEN"], os.environ.get("SLACK_API_URL", WebClient.BASE_URL))
slack.retry_handlers.append(RateLimitErrorRetryHandler())
app = App(client=slack, signing_secret=os.environ["SLACK_SIGNING_SECRET"])


# The message. Arguments, names and reasons are a stranger's text, so all of it is `plain_text`, in which
# Slack reads no mention, link or formatting.


def blocks_of(approval: Json) -> list[Json]:
    arguments = (
        approval["arguments"] if approval["edited_arguments"] is None else approval["edited_arguments"]
    )
    listed = "\n".join(map(visible, json.dumps(arguments, indent=2, ensure_ascii=False).split("\n")))
    shown = listed[:MOST_ARGUMENTS_SHOWN]
    blocks = [
        section(f"{approval['tool']}, for {approval['identity'] or 'no identity'}", approval["why"]),
        *(block(shown[start:][:MOST_IN_A_BLOCK]) for start in range(0, len(shown), MOST_IN_A_BLOCK)),
        {"type": "divider"},
        section(*standing(approval)),
    ]
    if approval["status"] != "pending":
        return blocks
    buttons = [button(approval, "deny", "danger")]
    if shown != listed:  # Nobody may approve what they can't see.
        blocks.append(section("The arguments are too long to show here. Approve it in the console."))
    elif approval["in_doubt"]:
        blocks.append(section("This call may have run already. Check, and approve it in the console."))
    else:
        buttons.insert(0, button(approval, "approve", "primary"))
    return [*blocks, {"type": "actions", "elements": buttons}]


def standing(approval: Json) -> Iterator[str]:
    """Where it stands. A vote's `note` is private, and stays out of the channel."""
    terms = approval["terms"]
    if approval["status"] == "pending":
        roles = " and ".join(" or ".join(group) for group in terms["roles"])
        if roles or terms["approvals"] > 1 or not terms["requester"]:
            yield f"Needs {terms['approvals']} to approve, from {roles or 'any role'}."
        if terms["requester"]:
            yield "Needs the requester's own confirmation."
        if approval["similar"]:
            yield f"Careful: {len(approval['similar'])} more like this lately."
    else:
        outcome = approval["status"] == "approved" and approval["outcome"]
        yield approval["status"].capitalize() + (
            f". The call ended: {outcome['status']}." if outcome else "."
        )
    if approval["revision"]:
        yield "An approver edited the arguments."
    for vote in approval["votes"]:
        if not vote["void"]:
            verb = "approved" if vote["decision"] == "approve" else "denied"
            yield f"{vote['by'] or 'Someone'} {verb}" + (f": {vote['reason']}" if vote["reason"] else ".")


def visible(text: str) -> str:
    """Escape line breaks, and characters that hide or reorder text."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def block(text: str) -> Json:
    return {"type": "section", "text": plain(text)}


def section(*lines: str) -> Json:
    return block("\n".join(visible(line) for line in lines if line)[:MOST_IN_A_BLOCK])


def button(approval: Json, action: str, style: str) -> Json:
    # With the revision, the fleet refuses a vote for arguments that have been edited since.
    value = json.dumps({"id": approval["id"], "revision": approval["revision"]})
    return {
        "type": "button",
        "action_id": action,
        "text": plain(action.title()),
        "style": style,
        "value": value,
    }


# From Slack to the fleet. Bolt has checked each request's signature.


@app.action("approve")
def approve(ack: Ack, body: Json) -> None:
    ack()
    seen = json.loads(body["actions"][0]["value"])
    vote(body["user"]["id"], seen["id"], {"decision": "approve", "revision": seen["revision"]})


@app.action("deny")
def ask_for_reason(ack: Ack, body: Json) -> None:
    ack()
    field = {"type": "plain_text_input", "action_id": "text", "max_length": MOST_IN_A_REASON}
    label = plain("Why? The agent is told this.")
    view = {
        "type": "modal",
        "callback_id": "denial",
        "private_metadata": json.loads(body["actions"][0]["value"])["id"],
        "title": plain("Deny this call"),
        "submit": plain("Deny"),
        "blocks": [{"type": "input", "block_id": "reason", "label": label, "element": field}],
    }
    call_slack("views.open", trigger_id=body["trigger_id"], view=view)


@app.view("denial")
def deny(ack: Ack, body: Json) -> None:
    ack()
    reason = body["view"]["state"]["values"]["reason"]["text"]["value"]
    vote(body["user"]["id"], body["view"]["private_metadata"], {"decision": "deny", "reason": reason})


def vote(user: str, approval_id: str, decision: Json) -> None:
    """The bot says only who this is. The fleet decides whether their vote counts."""
    if (person := PEOPLE.get(user)) is None:
        return tell(user, "You are not on the list of approvers.")
    voter = {"by": person["name"], "roles": person.get("roles", [])}
    try:
        response = gateway.post(f"/v1/approvals/{approval_id}", json=decision | voter)
        if response.is_client_error:
            return tell(user, f"That did not count: {response.json()['detail']}")
        response.raise_for_status()
    except httpx.HTTPError:
        log.exception("the vote on %s may not have arrived", approval_id)
        tell(user, "The fleet did not answer. Try again: a vote counts only once.")


def tell(user: str, text: str) -> None:
    call_slack(
        "chat.postEphemeral", channel=CHANNEL, user=user, text="About your vote", blocks=[section(text)]
    )


def call_slack(method: str, **fields: Any) -> Any:
    return slack.api_call(method, json=fields)


# From the fleet to Slack. The channel is compared with the fleet, so nothing is missed while the bot is down.


def follow_the_fleet() -> None:
    database = sqlite3.connect(os.environ.get("BOT_DATABASE", "slack-approvals.db"), isolation_level=None)
    database.execute("CREATE TABLE IF NOT EXISTS posted (approval TEXT PRIMARY KEY, ts TEXT, blocks TEXT)")
    while True:
        try:
            with gateway.stream("GET", "/v1/approvals/events") as changes:
                for line in changes.raise_for_status().iter_lines():
                    if line == "event: change":  # One comes at once, and then one after any change.
                        update_channel(database)
        except Exception:
            log.exception("the channel is behind; trying again")
        time.sleep(2)


def update_channel(database: sqlite3.Connection) -> None:
    approvals: dict[str, Json | None] = {approval["id"]: approval for approval in pending_approvals()}
    for (id,) in database.execute("SELECT approval FROM posted").fetchall():
        if id not in approvals:
            response = gateway.get(f"/v1/approvals/{id}")
            approvals[id] = None if response.status_code == 404 else response.raise_for_status().json()
    refusals: list[Exception] = []
    for id, approval in approvals.items():
        try:
            show(database, id, approval)
        except SlackApiError as refusal:  # One message must not hold up the others.
            refusals.append(refusal)
    if refusals:
        raise ExceptionGroup("Slack refused some messages", refusals)


def pending_approvals() -> Iterator[Json]:
    page: Json = {"next": 0}
    while page["next"] is not None:
        page = gateway.get("/v1/approvals", params={"after": page["next"]}).raise_for_status().json()
        yield from page["approvals"]


def show(database: sqlite3.Connection, id: str, approval: Json | None) -> None:
    blocks = blocks_of(approval) if approval else [section("The fleet no longer has this approval.")]
    # `text` is for notifications. Slack reads mentions and links in it, so nothing of the call goes there.
    message: Json = {"channel": CHANNEL, "text": "An agent asks for an approval", "blocks": blocks}
    posted = database.execute("SELECT ts, blocks FROM posted WHERE approval = ?", [id]).fetchone()
    if posted is None or posted[1] != json.dumps(blocks):
        ts = replace_message(posted[0], message) if posted else post_message(message)
        database.execute("REPLACE INTO posted VALUES (?, ?, ?)", [id, ts, json.dumps(blocks)])
    if approval is None or approval["outcome"]:
        database.execute("DELETE FROM posted WHERE approval = ?", [id])


def post_message(message: Json) -> Any:
    return call_slack("chat.postMessage", unfurl_links=False, unfurl_media=False, **message)["ts"]


def replace_message(ts: str, message: Json) -> Any:
    try:
        return call_slack("chat.update", ts=ts, **message)["ts"]
    except SlackApiError as refusal:
        if "message_not_found" not in str(refusal):
            raise
        return post_message(message)  # Somebody deleted it.


if __name__ == "__main__":
    threading.Thread(target=follow_the_fleet, daemon=True).start()
    uvicorn.run(SlackRequestHandler(app), port=int(os.environ.get("PORT", "3000")))
