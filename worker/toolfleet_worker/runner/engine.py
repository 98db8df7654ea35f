"""A worker's event loop: one exchange with the ledger after another, and the calls that they claim."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolfleet_broker.client.connections import close_client
from toolfleet_broker.errors import FleetUnavailable, FormatTooNew
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.monitor.health import check_redis
from toolfleet_broker.monitor.statistics import Tally
from toolfleet_broker.redis.connection import Argument, Link
from toolfleet_broker.settings import Settings
from toolfleet_registry.context import serve_fleet
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.tools.registry import Registry
from toolfleet_worker.celery.inbox import Inbox
from toolfleet_worker.runner.held import HANDED_BACK, STOPPED, HeldCall
from toolfleet_worker.runner.offer import Offer
from toolfleet_worker.runner.reports import Reports
from toolfleet_worker.runner.slots import Slots
from toolfleet_worker.runner.starter import Starter
from toolfleet_worker.supervisor.lease import Lease
from toolfleet_worker.supervisor.recovery import reconcile

TICK = 0.25
"""The longest time between exchanges, and so the most that a lost message or a cancellation waits."""
STRAY_SECONDS = 1.0
"""How long a new worker gives others to advertise before it calls a waiting call's tool unknown."""

log = logging.getLogger("toolfleet.worker")


class Engine:
    """All methods run on the loop's thread."""

    def __init__(self, registry: Registry, settings: Settings, offer: Offer) -> None:
        self.settings, self.offer, self.registry = settings, offer, registry
        self.link = Link(settings)
        self.clock = time.monotonic
        self.reports, self.tally = Reports(), Tally()
        self.held: dict[tuple[str, int], HeldCall] = {}
        self.slots = Slots(settings)
        self._lease = Lease(settings)
        self._starter = Starter(self)
        self._asking: list[HeldCall] = []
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
            if not call.began and call.slot != "errands":
                call.abort(HANDED_BACK)
        self._wake.set()

    def _close_inbox(self) -> None:
        if self._inbox and not self._inbox.cancelling():
            self._inbox.cancel()

    def ask_to_begin(self, call: HeldCall) -> None:
        self.reports.begin(call.claim)
        self._asking.append(call)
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
            for finding in await check_redis(self.link):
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
            await self.link.close()

    async def _join(self) -> None:
        self._lease.token = token = os.urandom(8).hex()
        await self.offer.join(self.link, token)
        self._seq = self._heard = 0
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
        (reports, texts), message = self.reports.take(), self._message
        self._message = False
        try:
            reply = await self._send(reports, texts, message)
            if reply == b"fenced":
                await self._start_over()
                return 0
        except FleetUnavailable:  # Only a worker that is leaving gives up.
            return TICK
        now, claims, may_begin, notices, more, next_timer = reply
        if claims:
            self._starter.start(str(self._seq), now, claims)
        if self._asking:
            self._answer(
                {(report[1], report[3][0]) for report in reports if report[0] == "begin"}, set(may_begin)
            )
        for notice in notices.decode().splitlines():
            self._take_notice(*notice.split())
        if claims and self._leave_at is not None:
            self.quiet(self.settings.grace)
        return 0 if more else TICK if next_timer < 0 else min(TICK, next_timer / 1000)

    async def _send(self, reports: list[list[Any]], texts: list[Argument], message: bool) -> Any:
        """Keeps the reports through an outage, however long."""
        free = self.slots.free
        while True:
            self._seq += 1
            request = {
                "token": self._lease.token,
                "group": self.offer.group,
                "seq": str(self._seq),
                "heard": self._heard,
                "free": free if self._leave_at is None else dict.fromkeys(free, 0),
                "message": message,
                "strays": self.clock() > self._joined_at + STRAY_SECONDS,
                "cached": dict.fromkeys(self._starter.cached, 1),
                "reports": reports,
            }
            try:
                reply = await self.link.once("exchange", (encode(request), *texts))
            except FleetUnavailable as error:
                await self._wait_out(error)
                continue
            self._heard = self._seq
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

    def _answer(self, asked: set[tuple[str, str]], may_begin: set[bytes]) -> None:
        asking, self._asking = self._asking, []
        for call in asking:
            batch, index = call.claim.batch, str(call.claim.index)
            if call.permission is None or call.permission.done():
                continue
            if (batch, index) in asked:
                call.permission.set_result(f"{batch} {index}".encode() in may_begin)
            else:
                self._asking.append(call)

    def _take_notice(self, kind: str, batch: str, index: str) -> None:
        if (call := self.held.get((batch, int(index)))) is None:
            return
        if kind == "stop":
            call.abort(STOPPED)
        elif not call.lent and call.slot != "solo":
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
                await reconcile(self.link, self._lease.judgement_time())
                await self.tally.send(self.link)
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
            await self.tally.send(self.link)
            await reconcile(self.link, None, leaving=self._lease.token)
        self._lease.stop()
        await self.registry.aclose()
