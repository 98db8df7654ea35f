"""A thread of the operating system, and a way to wait for it, also where gevent has replaced both.

gevent's threads are greenlets of one real thread, and asyncio allows one running loop a real thread. On a
greenlet, the background loop would make every `asyncio.run` in the program fail.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol


class Signal(Protocol):
    """A lock that starts held: its maker acquires it, which waits until another thread releases it."""

    def acquire(self, *, timeout: float = ...) -> object: ...

    def release(self) -> None: ...


class _GreenletSignal:
    """gevent's own locks can't be released from another real thread. Its async watcher can be sent."""

    def __init__(self) -> None:
        from gevent import get_hub
        from gevent.event import Event

        self._released = Event()
        self._watcher = get_hub().loop.async_()
        self._watcher.start(self._hear)

    def acquire(self, *, timeout: float | None = None) -> object:
        return self._released.wait(timeout)

    def release(self) -> None:
        self._watcher.send()

    def _hear(self) -> None:
        self._watcher.close()
        self._released.set()


def _gevent_patcher() -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return monkey if monkey and monkey.is_module_patched("threading") else None


def start(run: Callable[[], None], name: str) -> None:
    """The thread does not keep the process alive."""
    if monkey := _gevent_patcher():
        monkey.get_original("_thread", "start_new_thread")(run, ())
    else:
        threading.Thread(target=run, name=name, daemon=True).start()


def signal() -> Signal:
    if _gevent_patcher():
        return _GreenletSignal()
    lock = threading.Lock()
    lock.acquire()
    return lock
