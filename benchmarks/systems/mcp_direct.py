"""The official MCP client, calling the server over stdio with no queue between them."""

import asyncio
import sys

from mcp import Client, StdioServerParameters


def connect():
    server = StdioServerParameters(command=sys.executable, args=["-m", "benchmarks.upstream", "mcp"])
    opening = asyncio.get_running_loop().create_future()

    async def stay_open():
        async with Client(server) as client:
            opening.set_result(client)
            await asyncio.Event().wait()

    async def run(tool, values):
        client = await opening
        results = await asyncio.gather(*(client.call_tool(tool, {"value": value}) for value in values))
        return [result.content[0].text for result in results]

    run.session = asyncio.create_task(stay_open())  # The loop itself keeps no hold on a task.
    return run
