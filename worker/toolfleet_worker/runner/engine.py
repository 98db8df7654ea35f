"""A worker's event loop: one exchange with the ledger after another, and the calls that they claim."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

from toolfleet_broker.client.connections import close_client
from toolfleet_broker.errors import FleetUnavailable, FormatTooNew
from toolfleet_broker.ledger import Ledger
from toolfleet_broker.ledger.reports import Reports
from toolfleet_broker.ledger.runners import INTERNAL, SUSPECTS, Exchanged, Notice
from toolfleet_broker.ledger.session import Session
from toolfleet_broker.monitor.health import check_redis
from toolfleet_broker.monitor.statistics import Tally
from toolfleet_broker.settings import Settings
from toolfleet_registry.context import serve_fleet
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.tools.registry import Registry
from toolfleet_worker.celery.inbox import Inbox
from toolfleet_worker.runner.held import HANDED_BACK, STOPPED, HeldCall
from toolfleet_worker.runner.offer import Offer
from toolfleet_worker.runner.slots import Slots
from toolfleet_worker.runner.starter import Starter
from toolfleet_worker.supervisor.lease import Lease
from toolfleet_worker.supervisor.recovery import recover

TICK = 0.25
"""The longest time between exchanges, and so the most that a lost message or a cancellation waits."""
STRAY_SECONDS = 1.0
"""How long a new worker gives others to advertise before it calls a waiting call's tool unknown."""

log = logging.getLogger("toolfleet.worker")


class Engine:
    """All methods run on the loop's thread."""

    def __init__(self, registry: Registry, settings: Settings, offer: Offer) -> None:
        self.settings, self.offer, self.registry = settings, offer, registry
        self.ledger = Ledger(settings)
        self.clock = time.monotonic
        self.reports, self.tally = Reports(), Tally()
        self.held: dict[tuple[str, int], HeldCall] = {}
        self.slots = Slots(settings)
        self._lease = Lease(settings)
        self._starter = Starter(self)
        self._wake = asyncio.Event()
        self._inbox: asyncio.Task[None] | None = None
        self._message = False
        self._when_idle: Callable[[], None] | None = None
        self._leave_at: float | None = None
        self._out_of_touch = False

    def hear_message(self, when_idle: Callable[[], None]) -> None:
        """A Celery message says that a slice is open. Calls `when_idle` once there is nothing to do."""
        self._message, self._when_idle = True, when_idle
        self._wake.set()

    def quiet(self, grace: float) -> None:
        """Claim nothing more, hand back what has not begun, and leave when the rest ends or `grace` does."""
        self._leave_at = min(self.clock() + grace, self._leave_at or float("inf"))
        self._close_inbox()
        for call in list(self.held.values()):
            if not call.began and call.slot != INTERNAL:
                call.abort(HANDED_BACK)
        self._wake.set()

    def _close_inbox(self) -> None:
        if self._inbox and not self._inbox.cancelling():
            self._inbox.cancel()

    def ask_to_begin(self, call: HeldCall) -> None:
        self.reports.begin(call.claim)
        self._wake.set()

    def let_go(self, call: HeldCall) -> None:
        del self.held[call.claim.batch, call.claim.index]
        if not call.lent:
            self.slots.change(call.slot, 1)
        self._wake.set()

    async def serve(self, joined: Callable[[], None]) -> None:
        """Work until `quiet`. Calls `joined` once the fleet knows of this worker."""
        serve_fleet(self.settings.url, self.settings.namespace)
        try:
            for finding in await check_redis(self.ledger):
                if finding.level == "problem":
                    raise ToolfleetError(finding.text)
            async with self.registry.open_deps() as self._starter.deps:
                await self._join()
                self._lease.start()
                chores = asyncio.create_task(self._do_chores())
                self._inbox = asyncio.create_task(Inbox(self.settings).serve())
                try:
                    joined()
                    await self._work()
                finally:
                    chores.cancel()
                    self._close_inbox()
                    await asyncio.wait([chores, self._inbox])
                    await self._leave()
        finally:
            await self._starter.errand.aclose()
            await close_client(self.settings)
            await self.ledger.close()

    async def _join(self) -> None:
        self._lease.token = token = os.urandom(8).hex()
        await self.offer.join(self.ledger, token)
        self._session = Session(self.ledger.runners, token, self.offer.group, self._lease.holds)
        self.reports = self._session.reports
        self._joined_at = self.clock()

    async def _work(self) -> None:
        loop, wake = asyncio.get_running_loop(), self._wake
        while not self._is_drained():
            wake.clear()
            pause = await self._exchange()
            await asyncio.sleep(0)  # New calls get their first turn, and the quick ones end in it.
            if pause and not wake.is_set() and not self.reports:
                if when_idle := self._when_idle:
                    self._when_idle = None
                    when_idle()
                timer = loop.call_later(pause, wake.set)
                await wake.wait()
                timer.cancel()

    def _is_drained(self) -> bool:
        if self._leave_at is None or self.reports:
            return self._is_overdue()
        return not self.held or self.clock() > self._leave_at

    def _is_overdue(self) -> bool:
        return self._leave_at is not None and self.clock() > self._leave_at + 1

    async def _exchange(self) -> float:
        """Report and claim. Returns how long there is nothing to do."""
        message, self._message = self._message, False
        try:
            reply = await self._send(message)
            if reply.outcome == "fenced":
                await self._start_over()
                return 0
        except FleetUnavailable:  # Only a worker that is leaving gives up.
            return TICK
        if reply.claims:
            self._starter.start(self._session.number, reply.now, reply.claims)
        for answer in reply.answers:
            call = self.held.get((answer.batch, answer.index))
            if (
                call
                and call.claim.exchange == answer.exchange
                and call.permission
                and not call.permission.done()
            ):
                call.permission.set_result(answer.verdict == "go")
        for notice in reply.notices:
            self._take_notice(notice)
        if reply.claims and self._leave_at is not None:
            self.quiet(self.settings.grace)
        return 0 if reply.more else TICK if reply.next_timer is None else min(TICK, reply.next_timer / 1000)

    async def _send(self, message: bool) -> Exchanged:
        """Keeps the reports through an outage, however long."""
        free = self.slots.free
        while True:
            try:
                reply = await self._session.exchange(
                    free if self._leave_at is None else dict.fromkeys(free, 0),
                    cached=self._starter.cached,
                    woken=message,
                    answers_unknown=self.clock() > self._joined_at + STRAY_SECONDS,
                )
            except FleetUnavailable as error:
                await self._wait_out(error)
                continue
            if self._out_of_touch:
                self._out_of_touch = False
                log.warning("in touch with Redis again")
            return reply

    async def _wait_out(self, error: FleetUnavailable) -> None:
        if self._is_overdue() or (
            self._leave_at is not None and not self.held and self.clock() > self._leave_at
        ):
            raise error
        if self._out_of_touch:
            await asyncio.sleep(0.1)
        else:
            self._out_of_touch = True
            log.warning("%s. Calls go on, and their results are kept", error)

    def _take_notice(self, notice: Notice) -> None:
        if (call := self.held.get((notice.batch, notice.index))) is None:
            return
        if notice.kind == "stop":
            call.abort(STOPPED)
        elif not call.lent and call.slot != SUSPECTS:
            # It waits for a child batch, which must not wait for its slot.
            self.slots.change(call.slot, 1)
            call.lent = True
            self._wake.set()

    async def _start_over(self) -> None:
        log.error(
            "the lease ran out or Redis lost writes, so this worker drops its %d calls and joins anew",
            len(self.held),
        )
        self._drop_all()
        while self._leave_at is None:
            try:
                await self._join()
                return
            except FleetUnavailable as error:
                await self._wait_out(error)

    def _drop_all(self) -> None:
        for call in list(self.held.values()):
            call.abort(STOPPED)
        self.reports = Reports()

    async def _do_chores(self) -> None:
        while True:
            await asyncio.sleep(min(1.0, self.settings.lease / 10))
            try:
                if judged_at := self._lease.judgement_time():
                    await self.ledger.runners.retire_expired(judged_at)
                await recover(self.ledger)
                await self.tally.send(self.ledger)
            except (FleetUnavailable, FormatTooNew):
                pass  # The exchange meets the same error, and deals with it.
            except Exception:
                log.exception("reconciling failed")

    async def _leave(self) -> None:
        if self.held:
            log.warning("the grace period is over, and %d calls are still running", len(self.held))
        tasks = [call.task for call in self.held.values()]
        self._drop_all()
        if tasks:
            await asyncio.wait(tasks, timeout=1)
        with suppress(FleetUnavailable, FormatTooNew):
            await self.tally.send(self.ledger)
            await self.ledger.runners.retire(self._lease.token)
            await recover(self.ledger, self._lease.token)
        self._lease.stop()
        await self.registry.aclose()
