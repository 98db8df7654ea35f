import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.gateway.gateways import refund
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
