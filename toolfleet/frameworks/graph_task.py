"""The LangGraph task that makes a call: how to know its replays, and how to suspend it.

LangGraph has no public way to a task's checkpointer or its answers, so this reads them from the config.
"""

import asyncio
import threading
from collections import Counter
from typing import NoReturn, Self
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.runtime import ExecutionInfo, get_runtime
from langgraph.types import interrupt

from toolfleet.frameworks.calling import Suspension
from toolfleet.frameworks.replays import replay_key

_calls_made: WeakKeyDictionary[object, Counter[tuple[int, str]]] = WeakKeyDictionary()
"""For each execution of a task that is under way: how often each attempt has made each call."""
_counting = threading.Lock()


class GraphTask:
    """LangGraph runs a node again from its start after a retry, an interrupt or a crash."""

    def __init__(self, config: RunnableConfig, info: ExecutionInfo) -> None:
        self._config, self._metadata, self._info = config["configurable"], config["metadata"], info
        saver = self._config.get("__pregel_checkpointer")
        self.checkpointer = saver if isinstance(saver, BaseCheckpointSaver) else None
        self.retrying = info.node_attempt > 1

    @classmethod
    def of(cls, config: RunnableConfig) -> Self | None:
        runtime = get_runtime() if "__pregel_read" in config.get("configurable", {}) else None
        return cls(config, runtime.execution_info) if runtime and runtime.execution_info else None

    async def key(self, *call: object, blocking: bool) -> str:
        """Identical calls are numbered, from 0 again in each replay. `blocking`: the node is not async."""
        graph = self._info.checkpoint_ns.rpartition("|")[0]
        node = (self._metadata["langgraph_node"], self._metadata["langgraph_path"])
        key = replay_key(self._info.thread_id, graph, await self._origin(graph, blocking), node, *call)
        with _counting:
            # This function is made anew for each execution, and lasts as long.
            made = _calls_made.setdefault(self._config["__pregel_read"], Counter())
            made[self._info.node_attempt, key] += 1
            return f"{key}-{made[self._info.node_attempt, key]}"

    async def _origin(self, graph: str, blocking: bool) -> str:
        """The checkpoint at which the node became due. `update_state` and time travel make copies of it."""
        checkpoint, saver = self._info.checkpoint_id, self.checkpointer
        while saver and self._config.get("__pregel_resuming"):
            place = {"thread_id": self._info.thread_id, "checkpoint_ns": graph, "checkpoint_id": checkpoint}
            wanted: RunnableConfig = {"configurable": place}
            saved = await (
                asyncio.to_thread(saver.get_tuple, wanted) if blocking else saver.aget_tuple(wanted)
            )
            if not (saved and saved.parent_config and saved.metadata.get("source") in ("update", "fork")):
                break
            checkpoint = saved.parent_config["configurable"]["checkpoint_id"]
        return checkpoint

    def suspend(self, suspension: Suspension) -> NoReturn:
        while True:  # It returns once for each value with which the thread was resumed too early.
            interrupt(suspension)

    def discard_answers(self, batch_id: str) -> None:
        """Keep the values that resumed this call from the node's own `interrupt`, where they could mean yes.

        Answers are handed out by position. The call keeps one place, however often it was resumed.
        """
        answers, mark = self._config["__pregel_scratchpad"], {"batch_id": batch_id}
        place = answers.interrupt_counter()
        if mark not in answers.resume and place <= len(answers.resume):
            answers.get_null_resume(True)
            answers.resume[place:] = [mark]
            self._config["__pregel_send"]([("__resume__", answers.resume)])
