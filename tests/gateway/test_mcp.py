import asyncio
import signal
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.gateway.gateways import Gateway, refund
from tests.processes import wait_until

pytestmark = pytest.mark.parametrize("mode", ["legacy", "auto"])


@asynccontextmanager
async def connect(gateway, producer, mode):
    headers = {"authorization": f"Bearer {producer.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def test_the_official_client_calls_tools_as_the_tokens_own_batches(gateway, producer, mode):
    async with connect(gateway, producer, mode) as client:
        assert "add" in [tool.name for tool in (await client.list_tools()).tools]
        batch_id = (await client.call_tool("context", {})).structured_content["batch_id"]
    assert producer.get(f"/v1/batches/{batch_id}").json()["done"]
    assert gateway.client("submit").get(f"/v1/batches/{batch_id}").status_code == 404


async def test_a_revocation_ends_a_waiting_call(gateway, producer, fleet, mode):
    async with connect(gateway, producer, mode) as client:
        calling = asyncio.create_task(client.call_tool(**refund()))
        (approval,) = await asyncio.to_thread(wait_until, fleet.approvals.pending)
        gateway.revoke(producer)
        with pytest.raises(MCPError):
            await calling
    assert fleet.batch(approval.batch_id).wait(30)[0].status == "cancelled"


async def test_a_stopping_gateway_ends_its_notice_streams_and_keeps_the_approval(
    served, gateway, fleet, mode
):
    first = Gateway(served, mcp_approval_wait=0.001)
    producer = first.client("submit")
    async with connect(first, producer, mode) as client, AsyncExitStack() as stack:
        if mode == "auto":
            await stack.enter_async_context(client.listen(tools_list_changed=True))
        waiting = await client.call_tool(**refund())
        assert await asyncio.to_thread(first.process.stop) in (0, -signal.SIGTERM)
    first.close_clients()
    assert "waiting for approval" in waiting.content[0].text
    assert '"level": "error"' not in first.process.log
    (approval,) = fleet.approvals.pending()
    approval.approve(by="desk")
    async with connect(gateway, producer, mode) as client:
        assert (await client.call_tool(**refund())).content[0].text == "refunded 250"
    assert served.entries("refund") == ["refund A-1 250"]
