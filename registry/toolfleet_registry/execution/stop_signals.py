"""Keeps a process that runs calls alive through the signals that are meant for its worker.

Ctrl+C and systemd signal every process of a worker, and only the main one knows how to stop without loss.
"""

import os
import signal
import threading
from functools import cache

_STOP = (signal.SIGTERM, signal.SIGINT)
_forking = threading.local()


def outlive_stop_signals() -> None:
    """Ignore SIGTERM and SIGINT here, but not in any process that a tool starts."""
    for number in _STOP:
        signal.signal(number, _ignore)  # Unlike SIG_IGN, a handler does not pass to an executed program.
    _register_hooks()


@cache
def _register_hooks() -> None:
    os.register_at_fork(before=_hold_back, after_in_parent=_let_through, after_in_child=_restore_defaults)


def _ignore(*_: object) -> None:
    pass


def _hold_back() -> None:
    # A `terminate()` that arrived before the child had its defaults back would be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)


def _let_through() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore_defaults() -> None:
    for number in _STOP:
        if signal.getsignal(number) is _ignore:
            signal.signal(number, signal.SIG_DFL)
    _let_through()
