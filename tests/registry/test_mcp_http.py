import asyncio
import json

import pytest
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.responses import PlainTextResponse

from tests.registry.batches import call, result_of, until
from tests.registry.mcp_sample import NAMES, Site
from toolfleet import Registry, ToolAuth, ToolCredential, ToolfleetError, execute_tool_calls
from toolfleet_registry.mcp import mcp_server

both_styles = pytest.mark.parametrize("style", ["modern", "handshake"])
PER_USER = ToolAuth(
    credential_provider=lambda ctx: ToolCredential("bearer", token=f"token-of-{ctx.identity}"),
    consent_url="https://example.com/consent",
)


@pytest.fixture
def style():
    return "handshake"


@pytest.fixture
def site(style):
    with Site(style).running() as site:
        yield site


@pytest.fixture
async def connect(site):
    registries = []

    def connect(**options):
        registries.append(Registry(mcp_server(url=site.url, **options)))
        site.requests.clear()
        return registries[-1]

    yield connect
    for registry in registries:
        await registry.aclose()


@both_styles
async def test_parallel_calls_get_their_own_replies_and_secret_headers_are_masked(connect, site, style):
    tools = connect(headers={"Authorization": "Bearer tok-123456", "X-Region": "north-west"})
    assert list(tools) == NAMES
    calls = [call("meet", of=10, text=str(n), times=70_000) for n in range(10)]
    assert await execute_tool_calls(calls, tools) == [str(n) * 70_000 for n in range(10)]
    about = json.loads((await result_of(tools, call("about"))).content)
    assert (about["version"] in MODERN_PROTOCOL_VERSIONS) == (style == "modern")
    assert (about["headers"]["authorization"], about["headers"]["x-region"]) == ("***", "north-west")
    assert len(site.sessions("POST")) == (style == "handshake")


@both_styles
async def test_a_call_after_a_restart_runs_once(style, tmp_path):
    site, record = Site(style), call("record", log=str(tmp_path / "log"))
    with site.running():
        tools = Registry(mcp_server(url=site.url))
        assert await execute_tool_calls([record], tools) == ["done"]
    with site.running():
        assert await execute_tool_calls([record], tools) == ["done"]
    down = await result_of(tools, record)
    await tools.aclose()
    assert down.status == "error" and "could not" in down.content
    assert (tmp_path / "log").read_text() == "record\n" * 2


@both_styles
async def test_each_identity_sends_its_own_token_on_its_own_session(connect, site, style):
    tools = connect(auth=PER_USER)
    users = ["a", "b", "a", "b"]
    await asyncio.gather(*(result_of(tools, call("meet", of=4), identity=user) for user in users))
    pairs = {(headers["authorization"], headers.get("mcp-session-id")) for _, headers in site.requests}
    assert {token for token, _ in pairs} == {"Bearer token-of-a", "Bearer token-of-b"}
    assert (
        len([1 for _, session in pairs if session]) == len(site.sessions("POST")) == 2 * (style != "modern")
    )
    assert '"Bearer ***"' in (await result_of(tools, call("about"), identity="a")).content


@pytest.mark.parametrize(
    "options", [{"isolate": True}, {"auth": ToolAuth(credential=ToolCredential("bearer", token="shared"))}]
)
async def test_identities_without_tokens_of_their_own_can_be_kept_apart(connect, site, options):
    tools = connect(**options)
    for user in "aba":
        assert (await result_of(tools, call("echo"), identity=user)).ok
    assert len(site.sessions("POST")) == 2


async def test_sessions_are_bounded_and_calls_wait_for_one(connect, site):
    tools = connect(auth=PER_USER, max_sessions=2)
    results = await asyncio.gather(*(result_of(tools, call("echo", text=u), identity=u) for u in "abcdef"))
    assert [result.content for result in results] == list("abcdef")
    open_now, most = set(), 0
    for method, headers in site.requests:
        if method != "GET" and (session := headers.get("mcp-session-id")):
            (open_now.discard if method == "DELETE" else open_now.add)(session)
            most = max(most, len(open_now))
    assert most == 2


async def test_an_idle_session_is_closed_and_opened_again(connect, site, caplog):
    tools = connect(auth=PER_USER, idle_timeout=0.01)
    assert (await result_of(tools, call("echo"), identity="a")).ok
    await until(lambda: site.sessions("DELETE") == site.sessions("POST"))
    assert (await result_of(tools, call("echo"), identity="a")).ok
    assert len(site.sessions("POST")) == 2
    assert not [record for record in caplog.records if record.name == "asyncio"]


async def test_a_busy_session_that_the_server_forgot_is_replaced_and_its_calls_finish(
    connect, site, tmp_path
):
    tools, log = connect(), tmp_path / "log"
    meet = call("meet", of=2, log=str(log))
    first = asyncio.create_task(result_of(tools, meet))
    await until(log.exists)
    site.forgotten = site.sessions("POST")
    assert (await result_of(tools, meet)).ok and (await first).ok
    assert log.read_text() == "meet\n" * 2


@both_styles
async def test_a_refused_token_asks_for_consent(connect, site):
    site.admits = lambda headers: headers.get("authorization") in ("Bearer catalogue", "Bearer token-of-a")
    with pytest.raises(ToolfleetError, match="HTTP 401"):
        connect(auth=PER_USER)
    tools = connect(auth=PER_USER, list_headers={"Authorization": "Bearer catalogue"})
    assert (await result_of(tools, call("echo"), identity="a")).ok
    stranger = await result_of(tools, call("echo"), identity="b")
    site.admits = lambda headers: False
    revoked = await result_of(tools, call("echo"), identity="a")
    assert stranger.status == revoked.status == "auth_required"
    assert "https://example.com/consent" in revoked.content


async def test_an_error_never_shows_the_path_or_the_query(site):
    with pytest.raises(ToolfleetError, match=r"at 127.0.0.1:\d+: HTTP 404") as raised:
        mcp_server(url=f"{site.url}/hidden?code=hidden")
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize("refusal", [404, 405])
def test_a_server_on_the_older_transport_is_named_as_such(refusal):
    async def older(scope, receive, send):
        stream = PlainTextResponse("event: endpoint\ndata: /messages\n\n", media_type="text/event-stream")
        await (stream if scope["method"] == "GET" else PlainTextResponse("", refusal))(scope, receive, send)

    with Site("handshake").running(older) as site, pytest.raises(ToolfleetError, match=r"older HTTP\+SSE"):
        mcp_server(url=site.url)
