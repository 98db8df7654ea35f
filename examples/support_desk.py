"""A chat backend whose conversations wait for a person for hours, and go on in whichever process is up.

docs/resuming.md says how to run it, and why it is built so.
"""

import fcntl
import os
import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from openai import OpenAI
from pydantic import BaseModel, Field
from standardwebhooks.exceptions import WebhookVerificationError
from standardwebhooks.webhooks import Webhook

from toolfleet import Fleet, Results

MODEL = os.environ["DESK_MODEL"]
WEBHOOK_URL = os.environ.get("DESK_URL", "http://127.0.0.1:8080") + "/webhooks/toolfleet"
DATA = Path(os.environ.get("DESK_DATA", "desk-data"))
MOST_TURNS = 10
MOST_SECONDS_HELD = 10
WEEK = 7 * 86400

app, fleet, client = FastAPI(), Fleet(), OpenAI()
webhooks = Webhook(os.environ["TOOLFLEET_WEBHOOK_SECRET"])


class Conversation(BaseModel):
    id: UUID
    customer: str
    messages: list[Any] = []
    """As the model is given them."""
    received: list[str] = []
    """The ids of the customer's messages, so that one that is sent twice counts once."""
    asked: dict[str, Any] | None = None
    """The model's whole reply, while its tool calls have no results."""
    turns_left: int = 0
    """How often the model may still be asked. 0 once it has answered."""


class Message(BaseModel):
    id: str = Field(max_length=100)
    text: str = Field(max_length=10_000)


class Progress(BaseModel):
    status: Literal["answered", "working"]
    reply: str | None = None
    approvals: list[str] = []
    """The ids of the approvals that it waits for."""


# The loop. It can be stopped at any line, and called again from the top.


def advance(conversation: Conversation) -> None:
    """Go on until the model has answered, or the calls wait for a person. The caller holds the lock."""
    while conversation.asked or conversation.turns_left:
        if conversation.asked is None:
            ask_model(conversation)
        elif (results := run_calls(conversation)) is not None:
            conversation.messages += results.to_openai()
            conversation.asked = None
        else:
            return  # The webhook will call this again.
        save(conversation)


def ask_model(conversation: Conversation) -> None:
    conversation.turns_left -= 1
    completion = client.chat.completions.create(
        model=MODEL,
        messages=conversation.messages,
        tools=fleet.tools("openai", identity=conversation.customer),
        tool_choice="auto" if conversation.turns_left else "none",
    )
    reply = completion.choices[0].message
    conversation.messages.append(reply.model_dump(exclude_none=True))
    if reply.tool_calls:
        conversation.asked = completion.model_dump()
    else:
        conversation.turns_left = 0


def run_calls(conversation: Conversation) -> Results | None:
    """Submit the calls, or find them by their key. None means that they have not all ended."""
    batch = fleet.submit(
        conversation.asked,
        key=f"{conversation.id}:{len(conversation.messages)}",
        identity=conversation.customer,
        session_id=str(conversation.id),
        webhook=WEBHOOK_URL,
        retention=WEEK,
    )
    try:
        status = batch.wait_until_blocked(MOST_SECONDS_HELD)
    except TimeoutError:  # A slow tool is left to the webhook too.
        return None
    return batch.wait() if status.done else None


# The routes. FastAPI runs each in a thread, since they are not async.

Customer = Annotated[str, Header(alias="X-Customer", max_length=100)]
"""This stands in for your own authentication."""


@app.post("/conversations/{id}/messages")
def post_message(id: UUID, message: Message, customer: Customer) -> Progress:
    with lock(id):
        conversation = owned(load(id) or Conversation(id=id, customer=customer), customer)
        advance(conversation)  # An earlier request may have died part-way.
        if message.id not in conversation.received:
            if conversation.asked:
                raise HTTPException(409, "the last message is still being dealt with")
            conversation.received.append(message.id)
            conversation.messages.append({"role": "user", "content": message.text})
            conversation.turns_left = MOST_TURNS
            save(conversation)
            advance(conversation)
        return progress(conversation)


@app.get("/conversations/{id}")
def get_conversation(id: UUID, customer: Customer) -> Progress:
    return progress(owned(load(id), customer))


async def verified_event(request: Request) -> Any:
    try:
        return webhooks.verify(await request.body(), dict(request.headers))
    except (WebhookVerificationError, ValueError):
        raise HTTPException(401, "the signature is wrong") from None


@app.post("/webhooks/toolfleet", status_code=204)
def batch_finished(event: Annotated[Any, Depends(verified_event)]) -> None:
    """This answers after the work, so the fleet sends the webhook again if the process dies first."""
    if event["type"] == "batch.finished":
        id = UUID(event["data"]["session_id"])
        with lock(id):
            if conversation := load(id):
                advance(conversation)


def owned(conversation: Conversation | None, customer: str) -> Conversation:
    if conversation is None or conversation.customer != customer:
        raise HTTPException(404, "there is no such conversation")
    return conversation


def progress(conversation: Conversation) -> Progress:
    if conversation.asked or conversation.turns_left:
        pending = fleet.approvals.pending(session_id=str(conversation.id))
        return Progress(status="working", approvals=[approval.id for approval in pending])
    return Progress(status="answered", reply=conversation.messages[-1].get("content"))


# The storage, for processes on one machine. Replace these with your own database.


@contextmanager
def lock(id: UUID) -> Generator[None]:
    """One process at a time advances a conversation. The lock ends with the process that holds it."""
    with (DATA / f"{id}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def load(id: UUID) -> Conversation | None:
    rows = execute("SELECT json FROM conversations WHERE id = ?", str(id))
    return Conversation.model_validate_json(rows[0][0]) if rows else None


def save(conversation: Conversation) -> None:
    execute("REPLACE INTO conversations VALUES (?, ?)", str(conversation.id), conversation.model_dump_json())


def execute(statement: str, *values: str) -> list[Any]:
    with closing(sqlite3.connect(DATA / "desk.db", timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()


DATA.mkdir(exist_ok=True)
execute("CREATE TABLE IF NOT EXISTS conversations (id TEXT PRIMARY KEY, json TEXT NOT NULL)")
