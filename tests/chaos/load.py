"""A producer and a decider that behave as careful users do, and remember what they were told."""

import asyncio
import itertools
import random
import threading
from contextlib import suppress
from dataclasses import dataclass

from tests.chaos.journal import Entry
from toolfleet import ApprovalConflict, AsyncFleet, FleetFull, FleetUnavailable

MIX = {"once": 30, "again": 25, "gated": 12, "flaky": 10, "blocking": 10, "limited": 4, "broken": 3}
MIX |= {"missing": 1, "child": 0.3}


@dataclass
class Sent:
    """A batch as its producer knows it."""

    key: str
    calls: list
    options: dict
    cancel_after: float | None = None
    id: str | None = None
    results: object = None
    error: Exception | None = None

    @property
    def ids(self):
        return [call["id"] for call in self.calls]

    @property
    def ended(self):
        return self.results is not None or self.error is not None


async def _persist(action):
    """Repeat what is safe to repeat, for as long as Redis is away or full."""
    while True:
        try:
            return await action()
        except (FleetUnavailable, FleetFull):
            await asyncio.sleep(0.1)


class Load:
    def __init__(self, journal, seed, **settings):
        self.batches, self.calls_sent, self.errors = [], 0, []
        self.bodies = f"{settings['namespace']}.bodies"
        self._journal, self._random, self._numbers = journal, random.Random(seed), itertools.count()
        self._fleet, self._stream, self._jobs = AsyncFleet(**settings), None, set()
        self.allowed = float("inf")
        """The stream pauses once it has sent this many calls."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def call(self, name, **arguments):
        return {"id": f"c{next(self._numbers)}", "name": name, "arguments": arguments}

    def send(self, calls, cancel_after=None, then=False, **options):
        """Submit a batch and wait for it, in the background."""
        sent = Sent(f"b{next(self._numbers)}", calls, options, cancel_after)
        if then:
            options["then"] = {"task": "body", "args": [sent.key], "options": {"queue": self.bodies}}
        self.batches.append(sent)
        self.calls_sent += len(calls)
        self._start(self._see_through(sent))
        return sent

    def start(self, rate=150):
        """Send random batches, `rate` calls a second, and decide their approvals."""
        self._stream = self._start(self._send_forever(rate))
        self._start(self._decide_forever())

    def stop(self):
        if self._stream:
            self._stream.cancel()
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), self._loop).result()

    def close(self):
        async def end():
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _start(self, work):
        def ended(job):
            self._jobs.discard(job)
            if not job.cancelled() and job.exception():
                self.errors.append(job.exception())

        job = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._jobs.add(job)
        job.add_done_callback(ended)
        return job

    async def _send_forever(self, rate):
        pick, due = self._random, self._loop.time()
        while True:
            size = pick.choices((1, 3, 8, 20, 150), (30, 30, 30, 9, 1))[0]
            while self.calls_sent >= self.allowed:
                await asyncio.sleep(0.02)
                due = self._loop.time()
            size = min(size, self.allowed - self.calls_sent)
            calls = [self._random_call() for _ in range(size)]
            ending = pick.choices(({}, {"cancel_after": 0.1}, {"deadline": 0.2}), (94, 3, 3))[0]
            self.send(calls, then=pick.random() < 0.3, **ending)
            due += size / rate
            await asyncio.sleep(due - self._loop.time())

    def _random_call(self):
        pick = self._random
        name = pick.choices(list(MIX), list(MIX.values()))[0]
        amount = {"amount": pick.randrange(1200)} if name == "gated" else {}
        return self.call(name, seconds=pick.choice((0, 0, 0.02, 0.1, 0.5)), **amount)

    async def _see_through(self, sent):
        fleet, options = self._fleet, sent.options | {"key": sent.key}
        try:
            if sent.cancel_after is None and len(sent.calls) % 2:  # `run` has its own path to the results.
                results = await _persist(lambda: fleet.run(sent.calls, **options))
                sent.id, sent.results = results.batch_id, results
                return
            batch = await _persist(lambda: fleet.submit(sent.calls, **options))
            sent.id = batch.id
            if sent.cancel_after is not None:
                await asyncio.sleep(sent.cancel_after)
                await _persist(batch.cancel)
            sent.results = await _persist(batch.wait)
        except Exception as error:
            sent.error = error

    async def _decide_forever(self):
        await _persist(self._fleet.approvals.count)
        async for approval in self._fleet.approvals.consume("desk"):
            self._start(self._decide(approval))

    async def _decide(self, approval):
        amount = approval.arguments["amount"]
        with suppress(ApprovalConflict):  # Its batch was cancelled first.
            if amount % 4 == 0:
                await _persist(lambda: approval.deny(by="desk"))
                return
            edit = approval.arguments | {"amount": amount - 1} if amount % 4 == 1 else None
            self._journal.write(Entry("approve", approval.call_id, 0, 0, amount - bool(edit)))
            await _persist(lambda: approval.approve(by="desk", arguments=edit))
