"""What the benchmark's tools call: an HTTP server that answers after 50 ms, and an MCP server."""

import asyncio
import sys

import uvloop


class SlowEcho(asyncio.Protocol):
    """Bare, so that it leaves the cores to the systems under test."""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, request):
        body = b'"%b"' % request.split()[1].removeprefix(b"/echo/")
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
        asyncio.get_running_loop().call_later(0.05, self.answer, head + body)

    def answer(self, reply):
        if not self.transport.is_closing():
            self.transport.write(reply)


async def serve_http(port):
    server = await asyncio.get_running_loop().create_server(SlowEcho, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


def serve_mcp():
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bench", log_level="WARNING")

    @server.tool(structured_output=False)
    async def echo_mcp(value: str) -> str:
        return value

    server.run()


if __name__ == "__main__":
    serve_mcp() if sys.argv[1] == "mcp" else uvloop.run(serve_http(int(sys.argv[1])))
