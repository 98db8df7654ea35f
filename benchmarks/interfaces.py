"""An approver's and an operator's actions, through Python, HTTP and the command line."""

import json
import os
import statistics
import subprocess
import time

import httpx

from benchmarks.commands import TOOLFLEET


def median_ms(action, subjects):
    """How long the action takes, done once for each subject."""
    times = []
    for subject in subjects:
        started = time.perf_counter()
        action(subject)
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def expect(found, wanted):
    if found != wanted:
        raise RuntimeError(f"found {found}, not {wanted}")


class Python:
    name, runs = "Python", 15

    def __init__(self, fleet):
        self.fleet = fleet

    def vote(self, approval_id):
        self.fleet.approvals.approve(approval_id, by="desk-2")

    def replay(self, batch_id):
        self.fleet.replay(batch_id, 0, by="desk-2")

    def find_failures(self, identity, count):
        expect(len(self.fleet.calls(identity=identity, status="failed")), count)


class Http(httpx.Client):
    name, runs = "HTTP", 15

    def __init__(self):
        headers = {"authorization": f"Bearer {os.environ['BENCH_TOKEN']}"}
        super().__init__(base_url=os.environ["BENCH_GATEWAY"], headers=headers, timeout=30, trust_env=False)

    def vote(self, approval_id):
        self.post(f"/v1/approvals/{approval_id}", json={"decision": "approve"}).raise_for_status()

    def replay(self, batch_id):
        self.post(f"/v1/batches/{batch_id}/calls/0/replay", json={}).raise_for_status()

    def find_failures(self, identity, count):
        reply = self.get("/v1/calls", params={"identity": identity, "status": "failed"})
        expect(len(reply.raise_for_status().json()["calls"]), count)


class Cli:
    name, runs = "Command line", 1

    def vote(self, approval_id):
        self._run("approvals", "approve", approval_id, "--by", "desk-2")

    def replay(self, batch_id):
        self._run("calls", "replay", f"{batch_id}:0", "--by", "desk-2")

    def find_failures(self, identity, count):
        listing = self._run("calls", "list", "--identity", identity, "--status", "failed", "--json")
        expect(len(json.loads(listing)), count)

    def _run(self, *arguments):
        return subprocess.check_output([*TOOLFLEET, *arguments], stdin=subprocess.DEVNULL)
