"""Small documents, and stand-ins for the servers that they describe."""

import asyncio
from contextlib import asynccontextmanager

import httpx

from toolfleet import execute_tool_calls
from toolfleet_registry.openapi import openapi_toolset

STRING = {"type": "string"}
INTEGER = {"type": "integer"}
FORM = "application/x-www-form-urlencoded"


def document(paths, server="https://api.test", version="3.1.0", **components):
    return {"openapi": version, "servers": [{"url": server}], "paths": paths, "components": components}


def operation(method="get", path="/x", *, server="https://api.test", schemas=None, **fields):
    """A document whose one operation is `op`."""
    return document({path: {method: {"operationId": "op", **fields}}}, server, schemas=schemas)


def parameter(name, location="query", schema=None, **fields):
    return {"name": name, "in": location, "schema": schema or {}, **fields}


def body(schema, media_type="application/json", required=True, **fields):
    return {"required": required, "content": {media_type: {"schema": schema, **fields}}}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


async def call(tools, arguments=None, name="op", **options):
    [content] = await execute_tool_calls([{"name": name, "arguments": arguments}], tools, **options)
    return content


class Api:
    """A document's tools on a mock transport. The last of `replies` repeats."""

    def __init__(self, spec, *replies, client_options=None, **options):
        self.requests = []
        self.replies = list(replies) or [httpx.Response(200, text="done")]
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer), **client_options or {})
        self.tools = openapi_toolset(spec, client=client, **options)

    def _answer(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return reply(request) if callable(reply) else reply

    @property
    def schema(self):
        return self.tools[0].parameters()

    async def call(self, arguments=None, name="op", **options):
        return await call(self.tools, arguments, name, **options)

    async def sent(self, arguments=None, name="op"):
        """The request of a call that succeeds."""
        assert await self.call(arguments, name) == "done"
        return self.requests[-1]

    async def refusal(self, arguments):
        """The content of a call that is invalid before any approval, and sends nothing."""
        asked, before = [], len(self.requests)
        content = await self.call(arguments, approver=lambda name, args: asked.append(args) or True)
        assert content.startswith("Error: invalid arguments")
        assert not asked and len(self.requests) == before
        return content


def http(content=b"done", *headers, status="200 OK"):
    return (
        "\r\n".join([f"HTTP/1.1 {status}", f"Content-Length: {len(content)}", *headers, "", ""]).encode()
        + content
    )


@asynccontextmanager
async def loopback(answer):
    """A real server. `answer(request, writer)` returns the reply's bytes, or None to hang up."""
    requests, tasks = [], []

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = head.lower().partition(b"content-length:")[2].partition(b"\r\n")[0]
                requests.append(head + await reader.readexactly(int(length or 0)))
                reply = answer(requests[-1], writer)
                if (reply := await reply if asyncio.iscoroutine(reply) else reply) is None:
                    return
                writer.write(reply)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=512)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", requests
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)
