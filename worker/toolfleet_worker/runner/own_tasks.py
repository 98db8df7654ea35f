"""Shows each call only its own asyncio tasks.

Code that expects to have the event loop to itself often ends by cancelling, or awaiting, all of
`asyncio.all_tasks()`. In a runner those would be the other calls, and the runner itself.
"""

import asyncio
import gc
import sys
from asyncio import all_tasks as _really_all_tasks
from contextvars import Context
from types import ModuleType
from typing import Any

from toolfleet_registry.context import current_call
from toolfleet_registry.execution.threads import runner_loop


def confine_all_tasks() -> None:
    """Replace `all_tasks` in asyncio, and in the modules that have imported it already."""
    for module in list(sys.modules.values()):
        # An ordinary look-up would make a lazy module load.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        if names.get("all_tasks") is _really_all_tasks:
            names["all_tasks"] = _own_tasks


def _own_tasks(loop: asyncio.AbstractEventLoop | None = None) -> set[asyncio.Task[Any]]:
    """Outside a call, and for any loop but its runner's, these are all the tasks."""
    tasks, call = _really_all_tasks(loop), current_call.get()
    if call is None or (loop or asyncio.get_running_loop()) is not runner_loop.get():
        return tasks
    return {task for task in tasks if _context_of(task).get(current_call) is call}


def _context_of(task: asyncio.Task[Any]) -> Context:
    if sys.version_info >= (3, 12):
        return task.get_context()
    # Python 3.11 shows it only to the garbage collector, ahead of the contexts of the task's callbacks.
    return next((each for each in gc.get_referents(task) if type(each) is Context), Context())
