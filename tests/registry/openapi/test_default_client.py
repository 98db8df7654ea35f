"""The shared client, against real servers on the loopback interface."""

import asyncio
import gzip
import socket
import subprocess
import sys

import pytest

from tests.data import ROOT
from tests.registry.openapi.apis import STRING, body, call, http, loopback, operation, parameter, record
from toolfleet import ToolAuth, ToolCredential, ToolError, execute_tool_calls
from toolfleet_registry.openapi import openapi_toolset


async def test_the_request_reaches_the_wire_as_written_and_no_cookie_is_kept():
    reply = http(gzip.compress(b'{"ok": 1}'), "Content-Encoding: gzip", "Set-Cookie: session=first")
    spec = operation(
        "post", "/x/{id}", parameters=[parameter("p", style="deepObject")], requestBody=body(record(a=STRING))
    )
    async with loopback(lambda request, writer: reply) as (url, requests):
        tools = openapi_toolset(spec, base_url=url)
        for _ in range(2):
            assert await call(tools, {"id": "a/b", "p": {"min": 5}, "a": "é"}) == '{"ok":1}'
    assert requests[1].startswith(b"POST /x/a%2Fb?p%5Bmin%5D=5 HTTP/1.1\r\n")
    assert requests[1].endswith('{"a":"é"}'.encode()) and b"session" not in requests[1]


async def test_the_proxy_variables_are_honoured(monkeypatch):
    async with (
        loopback(lambda request, writer: http(b"proxied")) as (proxy, _),
        loopback(lambda request, writer: http(b"direct")) as (url, _),
    ):
        tools = openapi_toolset(operation(), base_url=url)
        monkeypatch.setenv("http_proxy", proxy)
        for exempt, content in (("", "proxied"), ("127.0.0.1", "direct")):
            monkeypatch.setenv("no_proxy", exempt)
            assert await call(tools) == content
            await tools[0].aclose()


async def test_see_other_is_fetched_without_the_body():
    def answer(request, writer):
        return (
            http()
            if request.startswith(b"GET /receipt ")
            else http(b"", "Location: receipt", status="303 See")
        )

    async with loopback(answer) as (url, requests):
        tools = openapi_toolset(operation("post", requestBody=body(record(a=STRING))), base_url=url)
        assert await call(tools, {"a": "b"}) == "done"
    assert b"content-" not in requests[1].lower()


async def test_connections_are_not_capped():
    everyone = asyncio.Barrier(150)

    async def answer(request, writer):
        await everyone.wait()
        return http()

    async with loopback(answer) as (url, _):
        tools = openapi_toolset(operation(), base_url=url)
        assert await execute_tool_calls([{"name": "op"}] * 150, tools, timeout=60) == ["done"] * 150


@pytest.mark.parametrize("last_words", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nha", b"?\r\n\r\n"])
@pytest.mark.parametrize(("idempotent", "sent"), [(False, 1), (True, 2)])
async def test_a_post_whose_connection_drops_is_repeated_only_if_idempotent(last_words, idempotent, sent):
    async with loopback(lambda request, writer: writer.write(last_words)) as (url, requests):
        content = await call(
            openapi_toolset(operation("post"), base_url=url, retries=1, idempotent=idempotent)
        )
    assert len(requests) == sent
    assert content.startswith("Error") and ("effect is unknown" in content) != idempotent


@pytest.mark.parametrize("retries", [0, 1])
async def test_a_delete_whose_connection_drops_is_sent_only_as_often_as_retries_allows(retries):
    async with loopback(lambda request, writer: writer.write(b"")) as (url, requests):
        await call(openapi_toolset(operation("delete"), base_url=url, retries=retries))
    assert len(requests) == 1 + retries


async def test_a_post_that_could_not_connect_may_be_repeated():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        tools = openapi_toolset(operation("post"), base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(ToolError, match="ConnectError") as raised:
            await call(tools, tool_error_mode="raise")
    assert raised.value.retry


@pytest.mark.parametrize(("method", "attempts"), [("get", 2), ("post", 1)])
async def test_a_timeout_is_retried_only_for_an_idempotent_method(method, attempts):
    seen = []

    def provide(ctx):
        seen.append(ctx.attempt)
        return ToolCredential("bearer", token="token-of-ours")

    async with loopback(lambda request, writer: asyncio.Event().wait()) as (url, _):
        tools = openapi_toolset(operation(method), base_url=url, auth=ToolAuth(credential_provider=provide))
        assert "timed out" in await call(tools, timeout=0.05, tool_retries=1)
    assert len(seen) == attempts


async def test_closing_one_toolset_spares_a_request_of_another():
    arrived, closed = asyncio.Event(), asyncio.Event()

    async def answer(request, writer):
        arrived.set()
        await closed.wait()
        return http()

    async with loopback(answer) as (url, requests):
        first, second = (openapi_toolset(operation("post"), base_url=url) for _ in range(2))
        running = asyncio.create_task(call(first))
        await arrived.wait()
        await second[0].aclose()
        closed.set()
        assert [await running, await call(second), len(requests)] == ["done", "done", 2]


SCRIPT = """
import asyncio, gc, sys
from tests.registry.openapi.apis import call, openapi_toolset, operation
tools = openapi_toolset(operation(), base_url=sys.argv[1])
for _ in range(3):
    print(asyncio.run(call(tools)))
    gc.collect()
"""


async def test_tools_outlive_their_event_loops_and_leave_nothing_open():
    async with loopback(lambda request, writer: http()) as (url, _):
        command = [sys.executable, "-W", "always::ResourceWarning", "-c", SCRIPT, url]
        ran = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, cwd=ROOT)
    assert (ran.stdout.split(), ran.stderr) == (["done"] * 3, "")
