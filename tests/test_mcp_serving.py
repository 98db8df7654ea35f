import asyncio
import json
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
import uvicorn
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.frameworks.waiting import assert_withdrawn, eventually, next_approval
from tests.processes import TOOLFLEET
from toolfleet import AsyncFleet, ToolOutput, mcp_toolset
from toolfleet.mcp_serving import http_app

MODES = ("legacy", "auto")
REFUND = {"order_id": "A-1", "amount": 250}


def over_stdio(site, mode, *flags):
    env = site.env()
    arguments = [*TOOLFLEET[1:], "mcp", *flags]
    return Client(
        StdioServerParameters(command=sys.executable, args=arguments, env=env, cwd=site.folder), mode=mode
    )


@asynccontextmanager
async def listening(fleet, **marks):
    """`http_app` on a loopback port, behind a stand-in for the gateway's token check."""
    app, lifespan = http_app(fleet)

    async def checked(scope, receive, send):
        await app(scope | {f"toolfleet.{name}": v for name, v in marks.items()}, receive, send)

    server = uvicorn.Server(uvicorn.Config(checked, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as port:
        async with lifespan:
            serving = asyncio.create_task(server.serve([port]))
            try:
                yield f"http://127.0.0.1:{port.getsockname()[1]}/mcp"
            finally:
                server.should_exit = True
                await serving


@asynccontextmanager
async def over_http(url, mode, identity="desk-1"):
    async with (
        httpx2.AsyncClient(headers={"Toolfleet-Identity": identity}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


@pytest.fixture(params=[f"{wire}-{mode}" for wire in ("stdio", "http") for mode in MODES])
def connect(request, served, fleet):
    wire, mode = request.param.split("-")

    @asynccontextmanager
    async def http():
        async with listening(fleet.aio, owner="desk") as url, over_http(url, mode) as client:
            yield client

    return http if wire == "http" else lambda: over_stdio(served, mode, "--identity", "desk-1")


async def test_a_client_lists_and_calls_the_fleets_tools(connect, request):
    async with connect() as client:
        assert (client.protocol_version < "2026") == ("legacy" in request.node.name)
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["add"].input_schema["required"] == ["a", "b"]
        assert tools["add"].description == "Add two numbers."
        assert "admin_only" not in tools
        (dotted,) = [name for name in tools if name.startswith("shop_lookup")]
        total, found, context, broken, bad, unknown = await asyncio.gather(
            client.call_tool("add", {"a": 1, "b": 2}),
            client.call_tool(dotted, {"value": {"n": 1}}),
            client.call_tool("context"),
            client.call_tool("flaky", {"failures": 1}),
            client.call_tool("context", {"identity": "admin"}),
            client.call_tool("ad"),
        )
    assert (total.content[0].text, total.is_error) == ("3", False)
    assert (found.content[0].text, found.structured_content) == ('{"n":1}', {"n": 1})
    assert context.structured_content["identity"] == "desk-1"
    for reply, cause in ((broken, "not yet"), (bad, "identity"), (unknown, "did you mean 'add'")):
        assert reply.is_error and cause in reply.content[0].text


async def test_a_gated_call_reports_progress_until_it_is_decided(connect, fleet, served):
    messages = []

    async def on_progress(progress, total, message):
        messages.append(message)

    async with connect() as client:
        calling = asyncio.create_task(client.call_tool("refund", REFUND, progress_callback=on_progress))
        approval = await next_approval(fleet)
        await eventually(lambda: f"awaiting approval {approval.id}" in messages)
        assert served.entries("refund") == []
        approval.approve(by="desk")
        assert (await calling).content[0].text == "refunded 250"

        calling = asyncio.create_task(client.call_tool("refund", REFUND))
        (await next_approval(fleet)).deny(by="desk", reason="twice")
        denied = await calling
    assert denied.is_error and "twice" in denied.content[0].text
    assert served.entries("refund") == ["refund A-1 250"]


async def test_cancelling_a_request_or_leaving_cancels_the_batch(connect, fleet, served):
    async with connect() as client:
        calling = asyncio.create_task(client.call_tool("refund", REFUND))
        approval = await next_approval(fleet)
        calling.cancel()
        await assert_withdrawn(fleet, served, approval)

        calling = asyncio.create_task(client.call_tool("refund", REFUND))
        approval = await next_approval(fleet)
    await asyncio.gather(calling, return_exceptions=True)
    await assert_withdrawn(fleet, served, approval)


async def test_a_cancellation_spares_another_clients_request_of_the_same_id(fleet):
    async with (
        listening(fleet.aio) as url,
        over_http(url, "legacy") as first,
        over_http(url, "legacy", "desk-2") as second,
    ):
        withdrawn, spared = (
            asyncio.create_task(client.call_tool("refund", REFUND)) for client in (first, second)
        )
        await eventually(lambda: fleet.approvals.count() == 2)
        approvals = {approval.identity: approval for approval in fleet.approvals.pending()}
        assert approvals["desk-1"].call_id == approvals["desk-2"].call_id
        withdrawn.cancel()
        assert (await fleet.aio.batch(approvals["desk-1"].batch_id).wait(30))[0].status == "cancelled"
        approvals["desk-2"].approve(by="desk")
        assert not (await spared).is_error


async def test_the_mounting_app_sets_the_owner_and_can_fix_the_identity(fleet):
    async with listening(fleet.aio, owner="desk", identity="admin") as url, over_http(url, "auto") as client:
        assert "admin_only" in [tool.name for tool in (await client.list_tools()).tools]
        context = (await client.call_tool("context")).structured_content
    assert context["identity"] == "admin"
    assert (await fleet.aio.batch(context["batch_id"]).summary()).owner == "desk"


async def test_sigterm_cancels_what_waits(served, fleet):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "refund", "arguments": REFUND}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TOOLFLEET, "mcp"], env=served.env(), **pipes) as process:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
        approval = await next_approval(fleet)
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    await assert_withdrawn(fleet, served, approval)


@pytest.mark.parametrize("mode", MODES)
async def test_an_mcp_backed_tools_images_and_structured_content_pass_through(mode):
    image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
    replies = {
        "chart": {"content": [{"type": "text", "text": "sales"}, image], "structuredContent": {"total": 7}},
        "broken": {"content": [{"type": "text", "text": "no axis"}, image], "isError": True},
        "series": {"content": [], "structuredContent": [1, 2]},
    }

    async def caller(name, arguments):
        return replies[name]

    def private():
        return ToolOutput("done", {"for": "the caller"})

    tools = [*mcp_toolset([{"name": name} for name in replies], caller), private]
    async with AsyncFleet.local(tools) as fleet, listening(fleet) as url, over_http(url, mode) as client:
        chart, broken, series, hidden = [await client.call_tool(name) for name in (*replies, "private")]
    assert [block.model_dump(by_alias=True, exclude_none=True) for block in chart.content] == replies[
        "chart"
    ]["content"]
    assert chart.structured_content == {"total": 7}
    assert broken.is_error and "no axis" in broken.content[0].text and broken.content[1].data == "aGk="
    assert series.content[0].text == "[1,2]"
    assert series.structured_content == (None if mode == "legacy" else [1, 2])
    assert (hidden.content[0].text, hidden.structured_content) == ("done", None)


async def test_an_outage_is_an_error_that_does_not_say_where_redis_is(tmp_path):
    fleet = AsyncFleet(f"unix://{tmp_path}/absent", connect_timeout=0.01)
    async with listening(fleet) as url, over_http(url, "auto") as client:
        reply = await client.call_tool("add")
        with pytest.raises(MCPError, match="can't be reached"):
            await client.list_tools()
    assert (reply.is_error, reply.content[0].text) == (True, "Error: the fleet can't be reached")


async def test_a_private_fleet_keeps_prints_off_the_wire_and_denies_gated_calls(site):
    (site.folder / "noisy.py").write_text(
        "from toolfleet import tool\n"
        "print('loading', end='', flush=True)\n"
        "def shout():\n    print('noise', end='', flush=True)\n    return 'said'\n"
        "tools = [shout, tool(shout, name='gated', approver='pause')]\n"
    )
    async with over_stdio(site, "auto", "--tools", "noisy:tools") as client:
        said, gated = [await client.call_tool(name, read_timeout_seconds=30) for name in ("shout", "gated")]
    assert said.content[0].text == "said"
    assert gated.is_error and "private fleet" in gated.content[0].text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--tools", "shop:registry", "--namespace", "a"), "private fleet"),
        (("--tools", "absent:x"), "absent"),
    ],
)
def test_bad_flags_are_refused_by_name(site, flags, cause):
    done = site.cli("mcp", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "Traceback" not in done.stderr
