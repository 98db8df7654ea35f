import asyncio
from contextvars import ContextVar

from toolfleet_registry.execution.timeouts import Timeouts


async def test_each_limit_expires_in_the_context_that_set_it():
    """Logs take a call's ids, and the secrets to mask, from the context."""
    loop, call = asyncio.get_running_loop(), ContextVar("call")
    timeouts = Timeouts(loop)

    async def expire(name):
        call.set(name)
        seen = loop.create_future()
        timeouts.set(lambda: seen.set_result(call.get()), 0.001)
        return await seen

    assert await asyncio.gather(expire("first"), expire("second")) == ["first", "second"]
