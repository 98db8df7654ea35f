"""An MCP server built with the SDK. As a program: `mcp_sample.py modern|handshake`, over stdio."""

import asyncio
import json
import os
import socket
import sys
import threading
from contextlib import contextmanager

import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse

NAMES = ["echo", "meet", "fail", "picture", "about", "record", "die", "hang", "refuse", "pair"]
DRAFT_07 = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}},
    "dependencies": {"pair": ["label"]},
}


def text(value, **fields):
    return types.CallToolResult(content=[types.TextContent(type="text", text=value)], **fields)


def build():
    arrived, together = [], asyncio.Event()

    async def list_tools(ctx, params):
        second = bool(params and params.cursor)
        tools = [
            types.Tool(
                name=name,
                input_schema=DRAFT_07 if name == "pair" else {"type": "object"},
                annotations=types.ToolAnnotations(idempotent_hint=True),
            )
            for name in (NAMES[4:] if second else NAMES[:4])
        ]
        return types.ListToolsResult(tools=tools, next_cursor=None if second else "2")

    async def call_tool(ctx, params):
        name, arguments = params.name, params.arguments
        if "log" in arguments:
            with open(arguments["log"], "a") as log:
                log.write(f"{name}\n")
        if name == "meet":
            arrived.append(name)
            if len(arrived) == arguments["of"]:
                together.set()
            await together.wait()
        if name == "fail":
            return text("no such city", is_error=True, structured_content={"code": 404})
        if name == "picture":
            image = types.ImageContent(type="image", data="aGk=", mime_type="image/png")
            return types.CallToolResult(content=[image], structured_content={"width": 1})
        if name == "about":
            headers = dict(ctx.request.headers) if ctx.request else {}
            about = {"pid": os.getpid(), "version": ctx.protocol_version, "headers": headers}
            return text(json.dumps(about if ctx.request else about | {"env": dict(os.environ)}))
        if name == "die":
            os._exit(1)
        if name == "hang":
            await asyncio.Event().wait()
        if name == "refuse":
            raise MCPError(types.INVALID_PARAMS, "bad range", {"most": 9})
        return text(arguments.get("text", "done") * arguments.get("times", 1))

    return Server("sample", on_list_tools=list_tools, on_call_tool=call_tool)


class Site:
    """The server over HTTP on loopback, with a record of the requests it got."""

    def __init__(self, style):
        self.style = style
        self.requests = []
        self.admits = lambda headers: True
        self.forgotten = set()
        self.port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    def sessions(self, method):
        return {h["mcp-session-id"] for m, h in self.requests if m == method and "mcp-session-id" in h}

    @contextmanager
    def running(self, instead=None):
        inner = build().streamable_http_app(json_response=True)

        async def app(scope, receive, send):
            answer = inner
            if scope["type"] == "http":
                headers = Headers(scope=scope)
                self.requests.append((scope["method"], headers))
                if not self.admits(headers):
                    answer = PlainTextResponse("who are you?", 401)
                elif headers.get("mcp-session-id") in self.forgotten:
                    answer = PlainTextResponse("no such session", 404)
                elif scope["method"] == "GET":
                    answer = PlainTextResponse("no stream", 405)
                elif self.style == "handshake" and headers.get("mcp-method") == "server/discover":
                    answer = PlainTextResponse("initialize first", 400)
            await answer(scope, receive, send)

        with socket.create_server(("127.0.0.1", self.port)) as listener:
            self.port = listener.getsockname()[1]
            server = uvicorn.Server(
                uvicorn.Config(instead or app, log_config=None, timeout_graceful_shutdown=1)
            )
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                yield self
            finally:
                server.should_exit = True
                thread.join()


async def main(style):
    server = build()
    async with stdio_server() as (read, write):
        if style == "handshake":
            await serve_loop(server, read, write, lifespan_state={})
        else:
            await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
