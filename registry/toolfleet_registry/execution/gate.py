"""Decides whether a call may run, and with exactly which arguments."""

from contextlib import suppress
from typing import Any

import msgspec

from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.execution.outcomes import Outcome, denied
from toolfleet_registry.execution.rendering import to_wire
from toolfleet_registry.tools.approvers import Approver, resolve_approval
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.digests import digest_of


class Grant(msgspec.Struct):
    """A person's recorded approval of the arguments with this digest."""

    digest: str
    arguments: msgspec.Raw
    edit: str | None = None
    """The JSON that the approver gave in place of the call's own arguments."""


def granted_arguments(tool: BaseTool, encoded: bytes, grant: Grant) -> dict[str, Any]:
    """Validate a released call so that it yields what was approved, where that is possible."""
    arguments = tool.validate(encoded if grant.edit is None else grant.edit.encode())
    if digest_of(arguments) != grant.digest:
        # A default such as a fresh id differs each time; the approved arguments hold the one that was seen.
        with suppress(InvalidCall):
            if digest_of(approved := tool.validate(bytes(grant.arguments))) == grant.digest:
                return approved
    return arguments


async def judge(
    tool: BaseTool, arguments: dict[str, Any], approver: Approver, grant: Grant | None, cleared: str | None
) -> Outcome:
    """`ok`, `denied` or `paused`: the stricter verdict of the tool's approver and the batch's."""
    digest, paused = digest_of(arguments), False
    visible = msgspec.json.decode(to_wire(arguments))
    if digest != cleared:
        for gate in (tool.policy.approver, approver):
            verdict = await resolve_approval(gate, tool.name, arguments)
            if verdict == "deny":
                return denied("the policy denies it.")
            paused = paused or verdict == "pause"
        if grant:
            paused = grant.digest != digest
    return Outcome("paused" if paused else "ok", arguments=visible, digest=digest)
