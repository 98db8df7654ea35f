"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.types import Send

from toolfleet.gateway.operation import Request
from toolfleet.gateway.problems import Problem

Events = AsyncGenerator[bytes, None]

_KEEP_ALIVE_SECONDS = 15


def event(name: str, data: Any, id: int | None = None) -> bytes:
    """JSON escapes line breaks, so data can't start an event of its own."""
    head = b"" if id is None else b"id: %d\n" % id
    return b"%bevent: %b\ndata: %b\n\n" % (head, name.encode(), msgspec.json.encode(data))


async def interleave(main: Events, side: Events) -> Events:
    """The events of both as they come, until `main` ends. Neither is read ahead of a slow client."""
    coming = {asyncio.ensure_future(anext(each, None)): each for each in (main, side)}
    try:
        while True:
            ready, _ = await asyncio.wait(coming, return_when=asyncio.FIRST_COMPLETED)
            source = coming.pop(arrived := ready.pop())
            if (chunk := arrived.result()) is not None:
                yield chunk
                coming[asyncio.ensure_future(anext(source, None))] = source
            elif source is main:
                return
    finally:
        for each in coming:
            each.cancel()
        await asyncio.gather(*coming, return_exceptions=True)
        await main.aclose()
        await side.aclose()


async def stream_events(events: Events, request: Request, send: Send) -> None:
    """The status has been sent by now, so a failure becomes a last event named `problem`."""

    async def write(chunk: bytes, more: bool = True) -> None:
        await send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def keep_alive() -> None:
        while True:  # Proxies close a connection that stays quiet.
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            await write(b":\n\n")

    pulse, last = asyncio.create_task(keep_alive()), b""
    try:
        async with request.long_wait(), aclosing(events):
            async for chunk in events:
                await write(chunk)
    except TimeoutError:
        pass  # The client left, or the gateway is stopping and the client resumes on another.
    except Exception as error:
        last = event("problem", msgspec.Raw(Problem.of(error).encode()))
    finally:
        pulse.cancel()
    await write(last, more=False)
