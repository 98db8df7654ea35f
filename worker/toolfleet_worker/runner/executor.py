"""A runner's default executor, which marks the call that each of its threads works for.

An async tool usually reaches C code through `asyncio.to_thread`. If that crashes, the mark makes its call the
only suspect among thousands.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from toolfleet_worker.runner.attempts import ClaimedAttempt
from toolfleet_worker.runner.interrupts import current_attempt

T = TypeVar("T")


class MarkingExecutor(ThreadPoolExecutor):
    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        attempt = current_attempt.get(None)
        if not isinstance(attempt, ClaimedAttempt):
            return super().submit(function, *args, **kwargs)

        def run_marked() -> T:
            _mark(attempt, threading.get_ident())
            try:
                return function(*args, **kwargs)
            finally:
                _mark(attempt, 0)

        return super().submit(run_marked)


def _mark(attempt: ClaimedAttempt, thread: int) -> None:
    if not attempt.ended:  # Else its mark may be another call's by now.
        attempt.mark.executor_thread = thread
