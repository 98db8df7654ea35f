"""The calls that a runner holds, from their claim until their report is written and their thread is free."""

import asyncio
import logging
import time
from collections.abc import Callable, Container
from typing import Any

from toolfleet_broker.ledger.runners import INTERNAL, SUSPECTS, Answer, Exchanged, Notice
from toolfleet_broker.ledger.session import Session
from toolfleet_registry.context import Progress, RunContext
from toolfleet_registry.execution.attempt import CLEAN_UP_SECONDS
from toolfleet_registry.execution.failures import after_crash
from toolfleet_registry.execution.outcomes import Outcome, cancelled
from toolfleet_registry.execution.timeouts import Timeouts
from toolfleet_worker.celery.internals import revoked_ids
from toolfleet_worker.followups.tool import Followups
from toolfleet_worker.runner.attempts import HANDED_BACK, ClaimedAttempt, ToolAttempt
from toolfleet_worker.runner.claims import CallKey, ClaimReader
from toolfleet_worker.runner.greenlets import Greenlets
from toolfleet_worker.runner.marks import Marks
from toolfleet_worker.runner.observer import Observer
from toolfleet_worker.runner.pacing import Pacing
from toolfleet_worker.runner.plan import CALLBACKS, CALLS, CHILDREN, Assignment
from toolfleet_worker.runner.reporting import report_attempt, report_end
from toolfleet_worker.runner.shared_memory import PREPARING, WAITING, Row
from toolfleet_worker.runner.slot_queue import SlotQueue
from toolfleet_worker.runner.slots import Slots
from toolfleet_worker.runner.worker import Worker

_CLAIMED_AHEAD = (CHILDREN, CALLBACKS)

log = logging.getLogger("toolfleet.worker")


class Calls:
    """`on_change` is called when there is something to report, or a slot has come free."""

    def __init__(
        self,
        worker: Worker,
        assignment: Assignment,
        row: Row,
        deps: Any,
        followups: Followups,
        timeouts: Timeouts,
        on_change: Callable[[], None],
    ) -> None:
        self._settings, self._on_change = worker.settings, on_change
        self.active: dict[CallKey, ClaimedAttempt] = {}
        self.lingering: set[ClaimedAttempt] = set()
        """Attempts that have ended while their threads go on."""
        self.timeouts, self.greenlets = timeouts, Greenlets(row.status)
        self.slots = Slots(assignment, worker.settings, worker.memory, row.number)
        self.marks, self.pacing, self.observer = Marks(row), Pacing(), Observer(worker)
        self._queues = {
            kind: SlotQueue(count) for kind, count in assignment.slots.items() if kind in _CLAIMED_AHEAD
        }
        self.tracer_for, self.began = self.observer.tracer_for, self.observer.began
        self._progress: dict[CallKey, Progress] = {}
        self.claims = ClaimReader(worker, assignment, deps, followups, self.marks, self._note_progress)
        self._asking: dict[CallKey, asyncio.Future[Answer]] = {}
        self._cleaning_up: set[asyncio.Task[None]] = set()
        self._expected: set[ClaimedAttempt] | None = None
        """Of the calls that the last reply started or let go on, those that have reported nothing since."""
        # A thread that nothing will ever end must not use up the caller's own process.
        self._lingering_keep_slots = not worker.in_process

    def take(self, session: Session, reply: Exchanged) -> None:
        """Act on an exchange's reply."""
        if not session.has_reports:
            self.marks.all_reported()
        self._expected = None
        for answer in reply.answers:  # First, since a call that the ledger took back may be among the claims.
            self._answer(answer)
        if reply.claims:
            attempts = self.claims.attempts(self, session, reply.claims, reply.now)
            self._expected = {*(self._expected or ()), *attempts}
            active, used = self.active, self.slots.used
            for attempt in attempts:
                active[attempt.claimed.batch, attempt.claimed.index] = attempt
                used[attempt.origin.slot] += 1
                attempt.start()
            if revoked := revoked_ids():
                self.revoke(revoked, terminate=False, exchange=session.number)
        for notice in reply.notices:
            self._notice(notice)

    @property
    def expects_reports(self) -> bool:
        """Whether it is worth a short wait for further reports to share the next exchange."""
        return bool(self.active if self._expected is None else self._expected)

    def reserve_slots(self, is_full: bool) -> dict[str, int]:
        """What the next exchange may claim, by kind of slot."""
        ahead = {kind: queue.ahead for kind, queue in self._queues.items()}
        return self.slots.reserve(0 if is_full else self.marks.left // 2, ahead)

    async def preparing(self, attempt: ClaimedAttempt) -> None:
        if attempt.slot == CALLBACKS:
            attempt.mark.stage = WAITING
            await self._queues[CALLBACKS].enter(attempt)
            attempt.mark.stage = PREPARING

    async def prepared(self, attempt: ClaimedAttempt) -> None:
        if attempt.slot == CHILDREN:
            attempt.mark.stage = WAITING
            await self._queues[CHILDREN].enter(attempt)
        elif attempt.slot == CALLBACKS:
            self._give_back_slot(attempt)
            self.slots.used[CALLS] += 1
            attempt.slot = CALLS

    def answer_for(self, attempt: ClaimedAttempt) -> asyncio.Future[Answer]:
        """To the report that the attempt has just written."""
        key = (attempt.claimed.batch, attempt.claimed.index)
        self._asking[key] = self.timeouts.loop.create_future()
        if self._expected:
            self._expected.discard(attempt)
        self._on_change()
        return self._asking[key]

    def _answer(self, answer: Answer) -> None:
        key = (answer.batch, answer.index)
        attempt = self.active.get(key)
        if attempt is None or attempt.claimed.exchange != answer.exchange:
            return
        if answer.verdict == "wait":
            attempt.refusal = answer
            self.cancel(attempt, "it was stopped")
        elif (asking := self._asking.pop(key, None)) and not asking.done():
            asking.set_result(answer)
            self._expected = self._expected or set()
            self._expected.add(attempt)

    def _notice(self, notice: Notice) -> None:
        if (attempt := self.active.get((notice.batch, notice.index))) is None:
            return
        if notice.kind == "stop":
            self.cancel(attempt, "it was stopped")
        elif attempt.origin.slot != SUSPECTS:  # Its child batch must not wait for its slot.
            self._give_back_slot(attempt)
            self._on_change()

    def _note_progress(self, ctx: RunContext, progress: Progress) -> None:
        """From any thread."""
        self._progress[ctx.batch_id, ctx.index] = progress

    def report_progress(self) -> None:
        while self._progress:
            key, progress = self._progress.popitem()
            if attempt := self.active.get(key):
                attempt.origin.reports.progress(attempt.claimed, progress)
                self._on_change()

    def ended(self, attempt: ClaimedAttempt, outcome: Outcome) -> None:
        origin, call = attempt.origin, attempt.claimed
        del self.active[call.batch, call.index]
        if self._expected:
            self._expected.discard(attempt)
        if self._asking:
            self._asking.pop((call.batch, call.index), None)
        hung = attempt.in_thread and attempt.began
        if hung:
            self.lingering.add(attempt)
        else:
            self.marks.give_back(attempt.mark, attempt.began)
        if not (hung and self._lingering_keep_slots):
            self._give_back_slot(attempt)
        self._on_change()
        seconds = time.monotonic() - origin.claimed_at
        try:
            outcome = report_attempt(attempt, outcome, seconds, hung, self._settings)
        except Exception:  # With no report, the call would stay claimed for as long as this runner lives.
            log.exception("the end of a call of %s could not be recorded", attempt.tool.name)
            effect = "may have run" if attempt.began or attempt.history.attempts else "did not run"
            content = f"Error: the call's result could not be recorded. The tool {effect}."
            outcome = Outcome("error", content, ran=attempt.began)
            report_end(origin.reports, call, outcome, call.at + seconds * 1000, hung=hung)
        if type(attempt) is ToolAttempt:
            if attempt.cpu_seconds is not None:
                self.pacing.note(attempt.tool.name, attempt.cpu_seconds)
            self.observer.ended(attempt, outcome, seconds)
            # Its timers keep an attempt alive until the loop's next turn, and it must not keep its result.
            attempt.execution = None

    def thread_ended(self, attempt: ClaimedAttempt) -> None:
        if attempt in self.lingering:
            self.lingering.remove(attempt)
            self.marks.give_back(attempt.mark, began=True)
            self._give_back_slot(attempt)
            attempt.origin.reports.body_ended(attempt.claimed)
            self._on_change()

    def _give_back_slot(self, attempt: ClaimedAttempt) -> None:
        if kind := attempt.slot:
            if kind in self._queues:
                self._queues[kind].leave(attempt)
            self.slots.used[kind] -= 1
            attempt.slot = None

    def write_off_lingering(self) -> None:
        """This runner's exit will end those threads, so its successor may have their slots."""
        self._lingering_keep_slots = False
        for attempt in self.lingering:
            self._give_back_slot(attempt)

    def _abort(self, attempt: ClaimedAttempt, outcome: Outcome) -> None:
        if attempt.task:
            self._cleaning_up.add(attempt.task)
            attempt.task.add_done_callback(self._cleaning_up.discard)
        attempt.abort(outcome)

    async def wait_for_clean_up(self) -> None:
        """Give the coroutines that were just cancelled their moment to end."""
        if self._cleaning_up:
            await asyncio.wait(self._cleaning_up, timeout=CLEAN_UP_SECONDS)

    def cancel(self, attempt: ClaimedAttempt, why: str) -> None:
        ran, ran_before = not attempt.withdraw(), bool(attempt.history.attempts)
        self._abort(attempt, cancelled(why, ran=ran, ran_before=ran_before))

    def revoke(self, task_ids: Container[str], terminate: bool, exchange: int | None = None) -> None:
        """As in Celery, a task that has begun is stopped only with `terminate`."""
        for attempt in list(self.active.values()):
            if exchange not in (None, attempt.claimed.exchange) or not isinstance(attempt, ToolAttempt):
                continue
            if attempt.task_id in task_ids and (terminate or attempt.withdraw()):
                self.cancel(attempt, "its Celery task was revoked")
                if not attempt.began:
                    self.observer.revoked(attempt, terminated=False)

    def hand_back_unstarted(self) -> None:
        self.hand_back(list(self.active.values()))

    def hand_back_overdue(self) -> None:
        for queue in self._queues.values():
            self.hand_back(queue.overdue())

    def hand_back(self, attempts: list[ClaimedAttempt]) -> None:
        for attempt in attempts:
            if attempt.origin.slot != INTERNAL and attempt.withdraw():
                self._abort(attempt, HANDED_BACK)

    def hand_over_repeatable(self) -> None:
        """Have other workers run the calls that may repeat. That is no crash."""
        movable = [each for each in self.active.values() if each.terms.may_repeat(each.history)]
        if len(movable) < len(self.active):
            # This runner stays for the others, and a body that it can't stop would be running twice.
            movable = [each for each in movable if each.terms.idempotent or each.tool.stoppable]
        for attempt in movable:
            self._abort(
                attempt, Outcome("cancelled", "Its worker stopped.", ran=not attempt.withdraw(), retry_in=0)
            )

    def lose_all(self) -> None:
        for attempt in list(self.active.values()):
            began, may_repeat = not attempt.withdraw(), attempt.terms.may_repeat(attempt.history)
            cause = "its worker stopped while it ran"
            self._abort(attempt, after_crash(cause, attempt.history, began=began, may_repeat=may_repeat))
