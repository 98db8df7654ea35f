"""Compares what producers were told with the journal and the ledger."""

import base64
import json
from collections import defaultdict

from tests.chaos.tools import DENY_OVER, FLAKY_RETRIES, PAUSE_OVER
from toolfleet_registry.limits import MAX_CRASHES

KINDS = {
    "unanswered": "unanswered batches",
    "unapproved": "unapproved runs",
    "repeated": "repeats that the tool did not allow",
    "lost": "calls lost without cause",
    "wrong": "wrong results",
    "bodies": "bodies missing, doubled or wrong",
    "leaked": "leaked keys",
    "exited": "workers that failed by themselves",
}
IDEMPOTENT = ("again", "poison")


def read_bodies(client, queue):
    """The arguments of each Celery message on a queue that no worker takes from."""
    messages = map(json.loads, client.lrange(queue, 0, -1))
    return [json.loads(base64.b64decode(message["body"]))[0] for message in messages]


class Checker:
    """`harmed` holds the workers that a fault killed or cut off: only their calls may be lost or rerun."""

    def __init__(self, entries, approvals, harmed):
        self.problems = defaultdict(list)
        self._entries, self._harmed = entries, harmed
        self._approvals = {approval.call_id: approval for approval in approvals}

    def batch(self, sent, stored):
        """`stored` is the index and status of every result that the ledger holds for it now."""
        if sent.results is None:
            self.problems["unanswered"].append(f"{sent.key} ({sent.id}): {sent.error!r}")
        elif [result.id for result in sent.results] != sent.ids:
            self.problems["wrong"].append(f"{sent.key}: not one result a call, in order")
        elif stored != [(result.index, result.status) for result in sent.results]:
            self.problems["wrong"].append(f"{sent.key}: the ledger changed after the batch ended")
        results = {result.id: result for result in sent.results or ()}
        stoppable = sent.cancel_after is not None or "deadline" in sent.options
        for call in sent.calls:
            entries, result = self._entries.get(call["id"], []), results.get(call["id"])
            starts = [entry for entry in entries if entry.event == "start"]
            verdicts = {
                "unapproved": self._unapproved(call, entries),
                "repeated": self._repeated(call, starts),
            }
            if result:
                verdicts["lost"] = result.status == "lost" and self._needlessly_lost(call, starts, result)
                verdicts["wrong"] = self._wrong(call, entries, starts, result, stoppable)
            for kind in filter(verdicts.get, verdicts):
                self.problems[kind].append(f"{call}: {result}, after {entries}")

    def bodies(self, batches, bodies):
        found = defaultdict(list)
        for results, key in bodies:
            found[key].append(results)
        for sent in batches:
            if sent.results is not None:
                expected = [sent.results.to_dicts()] * ("then" in sent.options)
                if found[sent.key] != expected:
                    self.problems["bodies"].append(f"{sent.key}: {found[sent.key]}")

    def _unapproved(self, call, entries):
        amount = call["arguments"].get("amount", 0)
        allowed = {amount} if amount <= PAUSE_OVER else set()
        recorded = self._approvals.get(call["id"])
        for entry in entries:
            if entry.event == "approve" and recorded and recorded.status == "approved":
                allowed |= {entry.amount} & {(recorded.edited_arguments or recorded.arguments)["amount"]}
            elif entry.event == "start" and entry.amount not in allowed:
                return True
        return False

    def _repeated(self, call, starts):
        if len({start.attempt for start in starts}) < len(starts):
            return True
        if call["name"] in IDEMPOTENT:
            earlier = sorted(starts)[:-1]
            return len(starts) > MAX_CRASHES or any(start.worker not in self._harmed for start in earlier)
        return len(starts) > 1 + FLAKY_RETRIES * (call["name"] == "flaky")

    def _needlessly_lost(self, call, starts, result):
        # A worker may die between its claim and the tool's first line, so a start need not be there.
        workers = {start.worker for start in starts if start.attempt == result.attempts}
        if not self._harmed or workers - self._harmed:
            return True
        if result.attempts == 0 or call["name"] in IDEMPOTENT:
            return f"{MAX_CRASHES} times" not in result.content
        return call["name"] == "flaky" and result.attempts <= FLAKY_RETRIES

    def _wrong(self, call, entries, starts, result, stoppable):
        if any(start.attempt > result.attempts for start in starts):
            return True  # An old attempt's result stands, or a call ran that is said not to have.
        if result.status in ("lost", "cancelled"):
            return result.status == "cancelled" and not stoppable
        if result.status != self._expected(call):
            return True
        ends = [list(entry[1:]) for entry in entries if entry.event == "end"]
        return result.ok and (result.value not in ends or result.value[1] != result.attempts)

    def _expected(self, call):
        approval = self._approvals.get(call["id"])
        if call["arguments"].get("amount", 0) > DENY_OVER or (approval and approval.status == "denied"):
            return "denied"
        return {"broken": "error", "missing": "invalid"}.get(call["name"], "ok")
