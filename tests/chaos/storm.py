"""Random faults, several at a time, against a fleet under load."""

import random
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import faults

WORKERS = 3
WORKER_FAULTS = {"kill": 5, "restart": 3, "term_then_kill": 2, "freeze": 1, "cut": 1, "strand": 1}
WORKER_FAULTS |= {"drop": 2, "lose_reply": 4}
SHARED_FAULTS = {"restart_redis": 1.5, "stall_redis": 0.5, "out_of_memory": 1, "kill_clients": 2}
SHARED_FAULTS |= {"flush_scripts": 1, "steal_message": 1, "double_message": 1, "lose_producer_reply": 2}
SHARED = "shared"


class Storm:
    """The seed fixes the faults, their targets and their lengths. How they interleave is up to the host."""

    def __init__(self, rig, seed):
        self.rig, self.done, self._random = rig, Counter(), random.Random(seed)
        self._workers = [rig.worker() for _ in range(WORKERS)]

    def run(self, calls, count, block=True):
        """Spread `count` faults over `calls` calls. With `block`, a loop is first blocked for 6 leases."""
        rig, load, gap = self.rig, self.rig.load, self.rig.lease / 6
        share = calls / (count + 1)
        load.allowed = round(share)
        load.start(rate=share / gap)
        if block:
            blocker = load.send([load.call("block_loop", seconds=6 * rig.lease)])
            rig.until(lambda: rig.runs(blocker), "the loop to block")
            assert rig.statuses(blocker) == ["ok"], blocker.results
        # Each target suffers one fault at a time, and the load goes on only as faults begin.
        targets = {target: ThreadPoolExecutor(1) for target in (*range(WORKERS), SHARED)}
        weights, jobs = WORKER_FAULTS | SHARED_FAULTS, []

        def inflict(name, target, pick):
            self.done[name] += 1
            load.allowed = round(share * (self.done.total() + 1))
            time.sleep(pick.uniform(0, gap))
            getattr(self, f"_{name}")(target, pick)

        try:
            for name in self._random.choices(list(weights), list(weights.values()), k=count):
                target = self._random.randrange(WORKERS) if name in WORKER_FAULTS else SHARED
                jobs.append(
                    targets[target].submit(inflict, name, target, random.Random(self._random.random()))
                )
                time.sleep(gap)
            for job in jobs:
                job.result()
        finally:
            for executor in targets.values():
                executor.shutdown(cancel_futures=True)
        load.allowed = calls
        rig.until(lambda: load.calls_sent >= calls, "the last calls")

    def _replace(self, slot):
        """As a supervisor does: a worker that finds Redis away exits, and is started again."""
        while True:
            worker = self._workers[slot] = self.rig.worker(wait=False)
            self.rig.until(lambda it=worker: "is ready" in it.log or it.process.poll() is not None, "a start")
            if worker.process.poll() is None:
                return
            assert "can't reach Redis" in worker.log, worker.log
            self.rig.harmed.add(worker.pid)

    def _alive(self, slot):
        worker = self._workers[slot]
        assert worker.process.poll() is None, f"a worker exited by itself: see {worker.log_path}"
        return worker

    def _length(self, pick):
        return self.rig.lease * pick.choice((0.05, 0.2, 0.4, 1.3))

    def _kill(self, slot, pick):
        self.rig.kill(self._alive(slot))
        self._replace(slot)

    def _restart(self, slot, pick):
        worker, grace = self._alive(slot), self.rig.timing["grace"]
        worker.process.send_signal(signal.SIGTERM)
        try:
            worker.process.wait(grace)
        except subprocess.TimeoutExpired:  # Redis was away for its whole grace period.
            self.rig.harmed.add(worker.pid)
            worker.process.wait(60)
        self._replace(slot)

    def _term_then_kill(self, slot, pick):
        worker = self._alive(slot)
        worker.process.send_signal(signal.SIGTERM)
        time.sleep(pick.uniform(0, 0.4))
        self.rig.kill(worker)
        self._replace(slot)

    def _freeze(self, slot, pick):
        self.rig.freeze(worker := self._alive(slot))
        time.sleep(self.rig.lease * pick.uniform(0.8, 1.4))
        self.rig.thaw(worker)

    def _cut(self, slot, pick):
        self.rig.cut(worker := self._alive(slot))
        time.sleep(self.rig.lease * pick.uniform(0.8, 1.4))
        worker.link.heal()

    def _strand(self, slot, pick):
        self._alive(slot).link.strand()
        time.sleep(self.rig.lease / 2)  # Twice in a row could cost the lease, which is another fault.

    def _drop(self, slot, pick):
        self._alive(slot).link.drop()

    def _lose_reply(self, slot, pick):
        step = pick.choice([step for step in faults.LOST_REPLIES if step not in faults.PRODUCER_STEPS])
        self._alive(slot).link.lose_reply(**faults.LOST_REPLIES[step]).wait(self.rig.lease / 5)

    def _lose_producer_reply(self, _, pick):
        marks = faults.LOST_REPLIES[pick.choice(faults.PRODUCER_STEPS)]
        self.rig.link.lose_reply(**marks).wait(self.rig.lease / 5)

    def _restart_redis(self, _, pick):
        faults.restart_redis(self.rig, self._length(pick))

    def _stall_redis(self, _, pick):
        faults.stall_redis(self.rig, self._length(pick))

    def _out_of_memory(self, _, pick):
        with faults.out_of_memory(self.rig):
            time.sleep(self.rig.lease * pick.uniform(0.05, 0.3))

    def _kill_clients(self, *_):
        faults.kill_clients(self.rig)

    def _flush_scripts(self, *_):
        faults.flush_scripts(self.rig)

    def _steal_message(self, *_):
        faults.steal_message(self.rig)

    def _double_message(self, *_):
        faults.double_message(self.rig)
