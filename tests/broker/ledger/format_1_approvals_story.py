"""Run by the released toolfleet, to leave approvals whose arguments it showed only in part."""

import json
import os
import time

from pydantic import BaseModel, Field, SecretStr

from toolfleet import Fleet, tool


class Transfer(BaseModel):
    amount: int
    payee: str = Field(exclude=True)


@tool(approver="pause")
async def unlock(pin: SecretStr):
    return pin.get_secret_value()


@tool(approver="pause")
async def send(transfer: Transfer):
    return transfer.payee


@tool(approver="pause")
async def label(tags: set[str]):
    return sorted(tags)


tools = [unlock, send, label]

if __name__ == "__main__":
    fleet = Fleet()
    calls = [
        {"name": "unlock", "arguments": {"pin": "1234"}},
        {"name": "send", "arguments": {"transfer": {"amount": 5, "payee": "acct-9"}}},
        {"name": "label", "arguments": {"tags": list("fedcba")}},
        {"name": "label", "arguments": {"tags": ["unwanted"]}},
    ]
    batch = fleet.submit(calls, identity="user-1", session_id="chat-1")
    while fleet.approvals.count() < len(calls):
        time.sleep(0.02)
    (last,) = [each for each in fleet.approvals.pending() if each.index == 3]
    last.deny(by="desk-1", reason="no")
    print(json.dumps(batch.id), flush=True)
    os._exit(0)
