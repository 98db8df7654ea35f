"""Casts one vote. The ledger decides whether it counts; this explains what it answers."""

import os
from typing import Any, Literal

from toolfleet_broker.client.approval import Approval, ApprovalConflict
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.decision_options import MAX_REASON_LENGTH, ApproveOptions
from toolfleet_broker.client.edits import Proposal, propose
from toolfleet_broker.client.options import check_text
from toolfleet_broker.errors import (
    ApprovalForbidden,
    ApprovalNotFound,
    BatchNotFound,
    FleetUnavailable,
    InvalidEdit,
)
from toolfleet_broker.ledger.approval_records import Remarks, StoredApproval, StoredVote
from toolfleet_broker.ledger.approvals import Decider, Decision, Edit
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.wire import Text
from toolfleet_broker.settings import Settings
from toolfleet_registry.execution.gate import Grant
from toolfleet_registry.limits import check_count
from toolfleet_registry.tools.verdicts import read_names

_STALE = "has an edit that you may not have seen. Look at its edited arguments, and vote with its revision"
_IN_DOUBT = (
    "is in doubt: Redis has lost writes, so its call may have been denied, or approved and run, already. "
    "Check that it was not, and then approve with confirm"
)


def found(id: str, approval: StoredApproval | None) -> StoredApproval:
    if approval is None:
        raise ApprovalNotFound(f"there is no approval {id!r}")
    return approval


def explain_bar(stored: StoredApproval) -> str | None:
    """Why the decider that the approval was read for may not decide it."""
    match stored.bar:
        case "requester_only":
            return "Only its requester may decide it"
        case "own_call":
            return "Its requester may not decide it"
        case "own_batch":
            return "The token that submitted it may not decide it"
        case "role":
            groups = [" or ".join(group) for group in stored.read_terms().roles]
            return f"It needs the role {', and the role '.join(groups)}"
    return None


class Ballot:
    """One vote on one approval. An approval's own methods call those of `wrapper`."""

    def __init__(
        self, settings: Settings, wrapper: Any, id: str, options: ApproveOptions, owner: str | None = None
    ) -> None:
        """`owner` is that of the batches which the voter submits."""
        check_text("an approval's id", id)
        check_text("by", options.get("by"), least=1)
        if options.get("via") is not None:
            check_text("via", options["via"])
        check_count("revision", options.get("revision"), 0)
        self._reason, self._note = options.get("reason", ""), options.get("note", "")
        self._remember, self._confirm = options.get("remember", False), options.get("confirm", False)
        for name, text in (("reason", self._reason), ("note", self._note)):
            check_text(name, text, most=MAX_REASON_LENGTH)
        for name, flag in (("remember", self._remember), ("confirm", self._confirm)):
            if not isinstance(flag, bool):
                raise ValueError(f"{name} must be True or False, not {flag!r}")
        self._settings, self._wrapper, self._id, self._options = settings, wrapper, id, options
        self._ledger = client_for(settings).ledger
        self._decider = Decider.of(options["by"], read_names("roles", options.get("roles", ())), owner)

    async def deny(self) -> Approval:
        stored, counted = await self._cast(self._decision("deny", revision=0))
        if not counted and (stored.status != "denied" or self._adds_to(stored)):
            raise self._conflict(stored)
        return Approval.of(stored, self._wrapper)

    async def approve(self) -> Approval:
        before = found(self._id, await self._ledger.approvals.read(self._id, self._decider))
        arguments = self._options.get("arguments")
        # The ledger refuses a barred decider, for whom no worker need check an edit.
        proposal = None if arguments is None or before.bar else await self._propose(before, arguments)
        seen = self._revision_seen(before, gave_what_stands=arguments is not None and proposal is None)
        edit = proposal.as_edit(before) if proposal and before.status == "pending" else None
        if self._remember and not before.bar:
            _check_remembering(before, edit)
        if edit and seen != before.revision:
            raise self._conflict(before, _STALE)
        decision = self._decision("approve", seen, proposal, edit)
        decision.grant = Text(encode(Grant.of(before.digest, before.current())))
        after, counted = await self._cast(decision)
        if not counted and not self._repeats(after, proposal, seen):
            raise self._conflict(after)
        return Approval.of(after, self._wrapper)

    def _revision_seen(self, stored: StoredApproval, gave_what_stands: bool) -> int:
        """A vote that shows no knowledge of an edit is for the call as it was requested."""
        named = self._options.get("revision")
        # A secret's mask stands for any value, so arguments with one do not show what the voter saw.
        if gave_what_stands and (stored.has_voted or not stored.read_secrets()):
            return stored.revision
        if named is None:
            return stored.revision if stored.has_voted else 0
        return named

    async def _propose(self, stored: StoredApproval, arguments: Any) -> Proposal | None:
        if stored.status not in ("pending", "approved"):
            raise self._conflict(stored)
        try:
            return await propose(self._settings, stored, arguments)
        except (InvalidEdit, FleetUnavailable, BatchNotFound):
            if stored.status != "pending":
                raise self._conflict(stored) from None
            raise

    def _decision(
        self,
        word: Literal["approve", "deny"],
        revision: int,
        proposal: Proposal | None = None,
        edit: Edit | None = None,
    ) -> Decision:
        options = self._options
        vote = StoredVote(os.urandom(8).hex(), word, options["by"], options.get("via"), self._remember)
        remarks = Remarks(self._reason, self._note, proposal.review.arguments if proposal else None)
        return Decision(
            id=self._id,
            decider=self._decider,
            vote=vote,
            remarks=Text(encode(remarks)),
            reason=self._reason,
            revision=revision,
            edit=edit,
            confirm=self._confirm,
        )

    async def _cast(self, decision: Decision) -> tuple[StoredApproval, bool]:
        """The approval as it then stands, and whether it was still open to this vote."""
        decided = await self._ledger.approvals.decide(decision)
        stored = found(self._id, decided.approval)
        match decided.outcome:
            case "barred":
                raise ApprovalForbidden(
                    f"{decision.vote.by} may not decide approval {self._id}. {explain_bar(stored)}"
                )
            case "stale":
                raise self._conflict(stored, _STALE)
            case "in_doubt":
                raise self._conflict(stored, _IN_DOUBT)
        return stored, decided.outcome == "counted"

    def _repeats(self, closed: StoredApproval, proposal: Proposal | None, seen: int) -> bool:
        """Whether this vote says only what stands already."""
        if closed.status != "approved" or self._adds_to(closed):
            return False
        if proposal:
            return not proposal.changed(closed)
        named_arguments = (
            self._options.get("arguments") is not None or self._options.get("revision") is not None
        )
        return seen == closed.revision and (named_arguments or not closed.edited or closed.has_voted)

    def _adds_to(self, closed: StoredApproval) -> bool:
        """Whether it has a reason, a note or a wish to be remembered that the history lacks."""
        standing = [vote for vote in closed.votes if not vote.void]
        remarks = [vote.read_remarks() for vote in standing]
        return (
            self._reason not in ("", *(each.reason for each in remarks))
            or self._note not in ("", *(each.note for each in remarks))
            or (self._remember and not any(vote.remember for vote in standing))
        )

    def _conflict(self, stored: StoredApproval, problem: str | None = None) -> ApprovalConflict:
        return ApprovalConflict(Approval.of(stored, self._wrapper), problem)


def _check_remembering(stored: StoredApproval, edit: Edit | None) -> None:
    if edit or stored.edited:
        raise ValueError("an approval of edited arguments can't be remembered")
    if not stored.read_terms().remember:
        raise ValueError(
            "this approval can't be remembered: that needs Pause(remember=True) and a session_id"
        )
