import gzip
import logging
import time
import tracemalloc
from email.utils import formatdate

import httpx
import pytest
from httpx import Response

from tests.registry import batches
from tests.registry.openapi.apis import Api, call, operation, parameter
from toolfleet import Image, RunContext, ToolAuth, ToolCredential, ToolError, execute_tool_calls, tool
from toolfleet_registry.limits import MAX_RESULT_BYTES

BEARER = ToolAuth(credential=ToolCredential("bearer", token="token-of-ours"))


async def result_of(api):
    return await batches.result_of(api.tools, {"name": "op"})


async def failure_of(api):
    with pytest.raises(ToolError) as raised:
        await api.call(tool_error_mode="raise")
    return raised.value


async def chunks(*pieces):
    for piece in pieces:
        yield piece


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (Response(200, json={"a": [1]}), {"a": [1]}),
        (Response(200, text="007"), "007"),
        (Response(200, content=b"{cut", headers={"content-type": "application/json"}), "{cut"),
        (Response(200, content=b"\xe9", headers={"content-type": "text/plain; charset=latin-1"}), "é"),
        (Response(204), ""),
        (Response(404, text="no such pet"), "error: HTTP 404 Not Found: no such pet"),
        (httpx.ConnectError("refused"), "error: ConnectError: refused"),
    ],
)
async def test_execute_returns_json_or_text_and_does_not_raise(reply, value):
    assert await Api(operation(), reply).tools[0].execute(RunContext()) == value


async def test_in_a_batch_a_failure_is_an_error_that_keeps_the_reply():
    result = await result_of(Api(operation(), Response(422, json={"field": "name"})))
    assert (result.status, result.value) == ("error", {"status": 422, "body": {"field": "name"}})


async def test_an_image_is_media_with_a_note_in_the_content():
    result = await result_of(
        Api(operation(), Response(200, content=b"\0\xff", headers={"content-type": "image/png"}))
    )
    assert (result.content, result.value["base64"]) == ("[image/png, 2 bytes]", "AP8=")
    assert result.media == (Image(b"\0\xff", "image/png"),)


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0", b"\x08\x01\x12\x02ok"])
@pytest.mark.parametrize(
    "media_type", ["application/octet-stream", "application/x-protobuf", "text/plain", "nonsense", ""]
)
async def test_binary_data_keeps_its_bytes_whatever_its_media_type(media_type, content):
    headers = {"content-type": media_type, "content-disposition": 'attachment; filename="../a.bin"'}
    result = await result_of(Api(operation(), Response(200, content=content, headers=headers)))
    [file] = result.media
    assert (file.data, file.name, result.content) == (content, "a.bin", file.note)


async def test_an_octet_stream_of_text_is_also_readable():
    reply = Response(200, content=b"a,b", headers={"content-type": "application/octet-stream"})
    result = await result_of(Api(operation(), reply))
    assert result.content.startswith("a,b\n") and result.media[0].data == b"a,b"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_text_with_no_charset_is_read_as_it_was_saved(encoding):
    reply = Response(200, content="café 5 €".encode(encoding), headers={"content-type": "text/csv"})
    assert await Api(operation(), reply).call() == "café 5 €"


@pytest.mark.parametrize("row", [{"id": 123456}, "é" * 99, 1234567])
async def test_a_json_reply_over_the_limit_keeps_its_type(row):
    rows = [row] * (2 * MAX_RESULT_BYTES // len(str(row)))
    result = await result_of(Api(operation(), Response(200, json={"rows": rows})))
    assert result.truncated and "[truncated" in result.content
    assert len(result.value["rows"]) > 1000 and all(kept == row for kept in result.value["rows"])


@pytest.mark.parametrize(
    ("reply", "retried"),
    [
        *((Response(status), "get post") for status in (429, 503)),
        *((Response(status), "get") for status in (500, 502, 504)),
        *((Response(status), "") for status in (304, 400, 401, 404, 408, 409)),
        (httpx.ConnectError("refused"), "get post"),
        (httpx.ConnectTimeout(""), "get post"),
        (httpx.ReadTimeout(""), "get"),
        (httpx.RemoteProtocolError("hung up"), "get"),
    ],
    ids=repr,
)
async def test_what_is_retried(reply, retried):
    for method in ("get", "post"):
        assert (await failure_of(Api(operation(method), reply))).retry == (method in retried)
    declared = Api(operation("post"), reply)
    declared.tools = [declared.tools[0].replace(idempotent=True)]
    assert (await failure_of(declared)).retry == ("get" in retried)


async def test_a_retry_needs_retries():
    replies = Response(429, headers={"retry-after": "0"}), Response(200, text="done")
    assert "HTTP 429" in await Api(operation("post"), *replies).call()
    assert await Api(operation("post"), *replies, retries=1).call() == "done"


async def test_retry_after_is_seconds_or_a_date():
    async def asking(header):
        return await failure_of(Api(operation(), Response(503, headers={"retry-after": header})))

    assert (await asking("7")).retry_after == 7
    assert 100 < (await asking(formatdate(time.time() + 300, usegmt=True))).retry_after <= 300
    assert (await asking(formatdate(0, usegmt=True))).retry_after == 0
    assert (await asking("soon")).retry_after is None
    too_long = await asking("86400")
    assert not too_long.retry and "86400 s" in str(too_long)


async def test_a_redirect_within_the_origin_keeps_the_credential_cookies_and_body():
    replies = Response(307, headers={"location": "/y"}), Response(200, text="done")
    spec = operation("post", parameters=[parameter("lang", "cookie")], requestBody={"required": False})
    request = await Api(spec, *replies, auth=BEARER).sent({"lang": "en", "body": [1]})
    assert (request.url.path, request.content, request.headers["cookie"]) == ("/y", b"[1]", "lang=en")
    assert request.headers["authorization"] == "Bearer token-of-ours"


@pytest.mark.parametrize("location", ["https://other.test/x", "http://api.test/x", "https://api.test:81/x"])
async def test_a_redirect_to_another_origin_is_not_followed(location):
    reply = Response(302, headers={"location": location})
    api = Api(operation(), reply, auth=BEARER, client_options={"follow_redirects": True})
    assert f"{location} was not followed" in await api.call()
    assert len(api.requests) == 1


async def test_endless_redirects_end():
    api = Api(operation(), lambda request: Response(302, headers={"location": "/x"}))
    assert "was not followed" in await api.call()
    assert len(api.requests) == 6


@pytest.mark.parametrize("then", [Response(503), httpx.ConnectError("refused")], ids=repr)
async def test_a_post_that_was_answered_with_see_other_is_not_repeated(then):
    api = Api(operation("post"), Response(303, headers={"location": "/receipt"}), then)
    assert not (await failure_of(api)).retry


async def test_an_endless_reply_is_read_to_the_limit_and_marked():
    read = []

    async def endless():
        while True:
            read.append(2**16)
            yield "é".encode() * 2**15

    result = await result_of(Api(operation(), Response(200, content=endless())))
    assert (result.status, result.truncated, sum(read)) == ("ok", True, MAX_RESULT_BYTES + 2**16)
    assert len(result.content.encode()) <= MAX_RESULT_BYTES
    assert result.content.endswith(f"é\n[truncated: the reply was over {MAX_RESULT_BYTES} bytes]")


def gzipped(*pieces):
    return Api(operation(), Response(200, content=chunks(*pieces), headers={"content-encoding": "gzip"}))


async def test_a_compressed_reply_is_inflated_only_to_the_limit():
    api = gzipped(gzip.compress(b"a" * 32 * MAX_RESULT_BYTES, 1))
    tracemalloc.start()
    try:
        assert (await result_of(api)).truncated
        assert tracemalloc.get_traced_memory()[1] < 16 * MAX_RESULT_BYTES
    finally:
        tracemalloc.stop()


async def test_a_compressed_reply_is_whole_or_an_error():
    packed = gzip.compress(b"one ") + gzip.compress(b"two")
    assert await gzipped(packed[:5], packed[5:]).call() == "one two"
    assert "ended early" in await gzipped(packed[:-9]).call()


async def test_a_cut_leaves_no_half_of_a_secret():
    text = "token-of-ours" * (MAX_RESULT_BYTES // 12)
    result = await result_of(Api(operation(), Response(200, text=text), auth=BEARER))
    assert result.truncated and set(result.content.partition("\n")[0]) == {"*"}


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize(
    "options",
    [
        {"auth": BEARER},
        {"headers": {"Authorization": "Bearer token-of-ours"}},
        {"headers": {"Cookie": "a=b; sid=token-of-ours"}},
        {"base_url": "https://user:token-of-ours@api.test"},
        {"base_url": "https://api.test?api_key=token-of-ours"},
        {"client_options": {"headers": {"X-Api-Key": "token-of-ours"}}},
    ],
)
async def test_an_echoed_secret_is_masked(options, status, caplog):
    caplog.set_level(logging.INFO)
    api = Api(operation(), Response(status, text="saw token-of-ours"), **options)
    assert (await api.call()).endswith("saw ***")
    assert "token-of-ours" not in caplog.text + str(api.tools[0].schema())
    if status == 401:
        assert (await api.tools[0].execute()).endswith("saw ***")


async def test_a_login_in_the_url_becomes_basic_authentication():
    request = await Api(operation(), base_url="https://user:p%40ss@api.test").sent()
    assert (request.url, request.headers["authorization"]) == ("https://api.test/x", "Basic dXNlcjpwQHNz")


async def test_each_identity_sends_its_own_credential_and_no_stored_cookie():
    def provide(ctx):
        return ToolCredential("bearer", token=f"for-{ctx.identity}") if ctx.identity else None

    reply = Response(200, headers={"set-cookie": "session=first"})
    api = Api(
        operation(), reply, auth=ToolAuth(credential_provider=provide), client_options={"auth": ("u", "p")}
    )
    for identity in "ab":
        await api.call(ctx=RunContext(identity))
    assert "requires authorization" in await api.call()
    sent = [(request.headers["authorization"], request.headers.get("cookie")) for request in api.requests]
    assert sent == [("Bearer for-a", None), ("Bearer for-b", None)]


async def test_a_calling_tools_credential_is_not_sent_on():
    api = Api(operation())

    @tool(auth=BEARER)
    async def outer(ctx):
        return await api.tools[0].execute(ctx)

    assert await execute_tool_calls([{"name": "outer"}], [outer]) == ["done"]
    assert "authorization" not in api.requests[0].headers


async def test_a_replaced_credential_takes_its_header_out_of_the_arguments():
    api = Api(operation(parameters=[parameter("Api-Key", "header", required=True)]))
    assert api.schema["required"] == ["Api-Key"]
    auth = ToolAuth("api_key", ToolCredential("api_key", "key-of-ours", header="api-key"))
    assert await call([api.tools[0].replace(name="shop_op", auth=auth)], name="shop_op") == "done"
    assert api.requests[0].headers["api-key"] == "key-of-ours"
    assert api.schema["required"] == ["Api-Key"]
