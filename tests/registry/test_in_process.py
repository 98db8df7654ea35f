import asyncio
import threading
from contextlib import suppress

import pytest

from tests.tools import call
from toolfleet import Registry, RunContext, ToolCallFailed, execute_tool_calls, tool


async def test_calls_run_in_parallel_and_come_back_in_order():
    loops, threads = asyncio.Barrier(2), threading.Barrier(50, timeout=30)

    async def meet(n: int):
        await loops.wait()
        return n

    def meet_thread(n: int):
        threads.wait()
        return n

    calls = [call("meet", n=0), *(call("meet_thread", n=n) for n in range(1, 51)), call("meet", n=51)]
    assert await execute_tool_calls(calls, [meet, meet_thread]) == [str(n) for n in range(52)]


async def test_pause_reads_as_not_approved():
    (content,) = await execute_tool_calls([call("a")], {"a": lambda: 1 / 0}, approver="pause")
    assert "not approved" in content


async def test_raise_mode_raises_the_tools_own_error_and_cancels_the_rest():
    started, cancelled = asyncio.Event(), []

    async def waits():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    async def fails():
        await started.wait()
        raise KeyError("gone")

    with pytest.raises(KeyError, match="gone"):
        await execute_tool_calls([call("waits"), call("fails")], [waits, fails], "raise")
    assert cancelled == [True]
    with pytest.raises(TimeoutError):
        await execute_tool_calls([call("waits")], [waits], "raise", timeout=0.01)
    with pytest.raises(ToolCallFailed, match="unknown tool"):
        await execute_tool_calls([call("nothing")], [waits], "raise")


async def test_a_coroutine_that_ignores_its_cancellation_still_times_out_and_is_not_retried():
    release, runs = asyncio.Event(), []

    async def stubborn():
        runs.append(1)
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await release.wait()

    (content,) = await execute_tool_calls([call("stubborn")], [stubborn], timeout=0.01, tool_retries=2)
    release.set()
    assert "may still finish" in content
    assert runs == [1]


async def test_the_callers_state_receives_the_writes_of_successful_calls():
    def write(ctx, key: str):
        ctx.state["cart"].append(key)
        ctx.state[key] = 1 / len(key)

    state = {"cart": []}
    await execute_tool_calls([call("write", key=key) for key in ("a", "bb", "")], [write], state=state)
    assert state == {"cart": ["a", "bb"], "a": 1, "bb": 0.5}


async def test_deps_come_from_the_context_or_the_lifespan():
    events = []

    async def lifespan():
        yield "opened"
        events.append("closed")

    registry = Registry({"deps": lambda ctx: [ctx.deps, ctx.identity]}, lifespan=lifespan)
    assert await execute_tool_calls([call("deps")], registry) == ['["opened",null]']
    assert await execute_tool_calls([call("deps")], registry, ctx=RunContext("me", deps=1)) == ['[1,"me"]']
    assert events == ["closed"]


async def test_a_closure_runs_in_a_child_process_and_its_errors_keep_their_type():
    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    base = 40

    @tool(process=True)
    async def compute(n: int):
        if n < 0:
            raise Odd(1, 2)
        return base + n

    contents = await execute_tool_calls([call("compute", n=2), call("compute", n=-1)], [compute])
    await compute.aclose()
    assert contents == ["42", "Error: Odd: 1 and 2"]


async def test_bad_options_are_refused():
    for option in ({"tool_error_mode": "ignore"}, {"timeout": -1}, {"tool_retries": 1.5}):
        with pytest.raises(ValueError, match=next(iter(option))):
            await execute_tool_calls([], {}, **option)


async def test_a_childs_exception_group_keeps_the_causes_that_cannot_be_pickled():
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first}{second}")

    @tool(process=True)
    def fail():
        raise ExceptionGroup("both", [ValueError("a"), Odd(1, 2)])

    (content,) = await execute_tool_calls([{"name": "fail"}], [fail])
    await fail.aclose()
    assert "ValueError: a" in content and "Odd: 12" in content
