import logging

import pytest

from tests.registry.openapi.apis import Api, call, http, loopback, operation, parameter
from toolfleet import ToolAuth, ToolCredential, openapi_toolset

KEY = "key/of+ours"
SCHEMES = {
    "login": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-Shop-Key"},
    "query": {"type": "apiKey", "in": "query", "name": "appKey"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "alias": {"$ref": "#/components/securitySchemes/query"},
}


def secured(security, everywhere=None, **fields):
    spec = operation(**fields, **({"security": security} if security else {}))
    return spec | {"components": {"securitySchemes": SCHEMES}, "security": everywhere}


def auth(**fields):
    return ToolAuth("api_key", ToolCredential("api_key", KEY, **fields))


def carriers(request):
    headers = [name for name, value in request.headers.items() if KEY in value]
    return headers + [f"?{name}" for name, value in request.url.params.multi_items() if value == KEY]


@pytest.mark.parametrize(
    ("spec", "options", "carrier"),
    [
        (secured([{"header": []}]), {}, "x-shop-key"),
        (secured([{"login": []}, {"query": []}], [{"header": []}]), {}, "?appKey"),
        (secured(None, [{"cookie": []}]), {}, "cookie"),
        (secured([{"alias": []}]), {}, "?appKey"),
        (secured(None), {}, "x-shop-key"),
        (secured([{"header": [], "query": []}]), {"headers": {"X-Shop-Key": "the-app"}}, "?appKey"),
        (secured([{"header": []}, {"query": []}]), {"auth": auth(header="appkey")}, "?appKey"),
        (secured([{"query": []}]), {"auth": auth(header="X-Proxy")}, "x-proxy"),
        (operation(), {}, "x-api-key"),
    ],
)
async def test_an_api_key_goes_where_the_document_says(spec, options, carrier):
    assert carriers(await Api(spec, **{"auth": auth()} | options).sent()) == [carrier]


@pytest.mark.parametrize(
    "given", [auth(), ToolAuth("api_key", credential_provider=lambda _: auth().credential)]
)
async def test_a_call_cannot_set_the_keys_field(given):
    parameters = [parameter("appKey", required=True), parameter("filter", schema={"type": "object"})]
    api = Api(secured([{"query": []}], parameters=parameters), auth=given)
    assert list(api.schema["properties"]) == ["filter"]
    assert "cannot set 'appkey'" in await api.refusal({"filter": {"appKey": "theirs"}})
    assert (await api.sent({"filter": {"a": 1}})).url.query == b"a=1&appKey=key%2Fof%2Bours"


async def test_a_key_in_the_query_reaches_the_server_and_no_result_or_log(caplog):
    caplog.set_level(logging.INFO)
    async with loopback(lambda request, _: http(request.split()[1])) as (url, requests):
        tools = openapi_toolset(secured([{"query": []}]), base_url=url, auth=auth())
        assert await call(tools) == "/x?appKey=***"
        await tools[0].aclose()
    assert requests[0].startswith(b"GET /x?appKey=key%2Fof%2Bours ")
    await Api(secured([{"query": []}]), auth=auth()).tools[0].execute()
    assert "appKey=***" in caplog.text and "ours" not in caplog.text
