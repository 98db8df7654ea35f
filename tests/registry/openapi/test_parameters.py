import httpx
import pytest

from tests.registry.openapi.apis import (
    FORM,
    INTEGER,
    STRING,
    Api,
    body,
    document,
    operation,
    parameter,
    record,
)

VALUES = ["blue", ["blue", "black", "brown"], {"R": 100, "G": 200, "B": 150}]

# The specification's style examples, for the three values above.
STYLES = """
path   matrix         no  ;color=blue ;color=blue,black,brown ;color=R,100,G,200,B,150
path   matrix         yes ;color=blue ;color=blue;color=black;color=brown ;R=100;G=200;B=150
path   label          no  .blue .blue,black,brown .R,100,G,200,B,150
path   label          yes .blue .blue.black.brown .R=100.G=200.B=150
path   simple         no  blue blue,black,brown R,100,G,200,B,150
path   simple         yes blue blue,black,brown R=100,G=200,B=150
header simple         no  blue blue,black,brown R,100,G,200,B,150
header simple         yes blue blue,black,brown R=100,G=200,B=150
query  form           no  color=blue color=blue,black,brown color=R,100,G,200,B,150
query  form           yes color=blue color=blue&color=black&color=brown R=100&G=200&B=150
query  spaceDelimited no  - color=blue%20black%20brown color=R%20100%20G%20200%20B%20150
query  pipeDelimited  no  - color=blue%7Cblack%7Cbrown color=R%7C100%7CG%7C200%7CB%7C150
query  deepObject     yes - - color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150
cookie cookie         no  color=blue color=blue,black,brown color=R,100,G,200,B,150
cookie cookie         yes color=blue color=blue;_color=black;_color=brown R=100;_G=200;_B=150
"""
CELLS = [
    (location, style, explode == "yes", value, cell.replace("_", " "))
    for location, style, explode, *cells in map(str.split, STYLES.strip().splitlines())
    for value, cell in zip(VALUES, cells, strict=True)
    if cell != "-"
]


@pytest.mark.parametrize(("location", "style", "explode", "value", "expected"), CELLS)
async def test_styles_match_the_specification(location, style, explode, value, expected):
    path = "/x/{color}" if location == "path" else "/x"
    api = Api(operation("get", path, parameters=[parameter("color", location, style=style, explode=explode)]))
    request = await api.sent({"color": value})
    written = {
        "path": request.url.raw_path.decode().removeprefix("/x/"),
        "query": request.url.query.decode(),
        "header": request.headers.get("color"),
        "cookie": request.headers.get("cookie"),
    }
    assert written[location] == expected


@pytest.mark.parametrize(
    ("declared", "value", "query"),
    [
        ({"style": "deepObject"}, {"min": 5}, "price%5Bmin%5D=5"),
        ({"style": "deepObject"}, {"in": [{"a": 1}]}, "price%5Bin%5D%5B0%5D%5Ba%5D=1"),
        ({}, True, "price=true"),
        ({}, 5.0, "price=5"),
        ({}, None, ""),
        ({}, "", "price="),
        ({}, "a b&c=é#%41", "price=a%20b%26c%3D%C3%A9%23%2541"),
        ({"explode": False}, ["a,b", "c"], "price=a%2Cb,c"),
        ({"allowReserved": True}, "a/b:c&d#e%41%", "price=a/b:c%26d%23e%41%25"),
        ({"content": {"application/json": {}}}, {"a": [1]}, "price=%7B%22a%22%3A%5B1%5D%7D"),
        ({"in": "querystring", "content": {FORM: {}}}, {"a": "b c", "d": 1}, "a=b+c&d=1"),
    ],
)
async def test_query_values(declared, value, query):
    api = Api(operation(parameters=[parameter("price") | declared]))
    assert (await api.sent({"price": value})).url.query.decode() == query


async def test_a_header_parameter_is_sent():
    api = Api(operation("post", parameters=[parameter("Idempotency-Key", "header", STRING)]))
    assert (await api.sent({"Idempotency-Key": "k 1/2"})).headers["idempotency-key"] == "k 1/2"


async def test_referenced_and_inherited_parameters_are_sent_and_the_operations_own_win():
    item = {
        "parameters": [parameter("a"), parameter("b", schema=STRING)],
        "get": {"operationId": "op", "parameters": [{"$ref": "#/components/parameters/B"}]},
    }
    api = Api(document({"/x": item}, parameters={"B": parameter("b", schema={"allOf": [INTEGER]})}))
    assert (await api.sent({"a": "1", "b": 2})).url.query == b"a=1&b=2"
    assert "b: " in await api.refusal({"b": "two"})


async def test_one_name_in_two_places_becomes_two_arguments():
    api = Api(operation("get", "/x/{id}", parameters=[parameter("id"), parameter("id", "path")]))
    assert (await api.sent({"id__path": 1, "id__query": 2})).url.raw_path == b"/x/1?id=2"


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("/x/{id}?beta=true", b"/x/7?beta=true"),
        ("/x/{id}#second", b"/x/7"),
        ("x/{id}.json", b"/x/7.json"),
        ("/x?id={id}", b"/x?id=7"),
        ("/a b/{id}:run/", b"/a%20b/7:run/"),
    ],
)
async def test_odd_paths_with_undeclared_placeholders(path, target):
    assert (await Api(operation("get", path)).sent({"id": 7})).url.raw_path == target


@pytest.mark.parametrize("value", ["..", ".", "", "../a", "a/../..", "..\\a", "..;", [".."], [None], None])
async def test_no_argument_climbs_the_path(value):
    api = Api(operation("get", "/v1/o/{id}/items", parameters=[parameter("id", "path")]))
    assert "id: " in await api.refusal({"id": value})


async def test_two_arguments_cannot_spell_a_dot_segment_together():
    await Api(operation("get", "/o/{a}{b}/items")).refusal({"a": ".", "b": "."})


@pytest.mark.parametrize("value", ["//other.test/", "@other.test", "a?b#c", "%2e%2e", "a..b", "{id}", "é\n"])
async def test_a_path_argument_stays_in_its_segment(value):
    url = (await Api(operation("get", "/{id}/items")).sent({"id": value})).url
    assert (url.host, url.path, url.raw_path.count(b"/")) == ("api.test", f"/{value}/items", 2)


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (parameter("p", "header"), "a\r\nX-More: 1"),
        (parameter("p", "header"), "é"),
        (parameter("p", "cookie", style="cookie"), "a; more=1"),
        (parameter("p", "cookie", style="cookie"), {"a\r\nb": "1"}),
        (parameter("p", "cookie"), {"session": "mine"}),
        (parameter("p"), {"tenant": "another"}),
        (parameter("p"), "long" * 20_000),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_an_argument_that_cannot_be_sent_safely_is_invalid(declared, value):
    options = {"base_url": "https://api.test?tenant=a", "headers": {"Cookie": "session=fixed-value"}}
    await Api(operation(parameters=[declared]), **options).refusal({"p": value})


async def test_fixed_and_framing_headers_are_not_arguments():
    names = ["X-Tenant", "Host", "Authorization", "Content-Length", "bad name"]
    spec = operation(parameters=[parameter(name, "header", required=True) for name in names])
    api = Api(spec, headers={"x-tenant": "ours"})
    assert api.schema["properties"] == {}
    assert "X-Tenant" in await api.refusal({"X-Tenant": "theirs"})
    assert (await api.sent()).headers["x-tenant"] == "ours"


async def test_cookie_arguments_join_the_fixed_cookies():
    api = Api(operation(parameters=[parameter("lang", "cookie")]), headers={"Cookie": "session=fixed-value"})
    assert (await api.sent({"lang": "a; b"})).headers["cookie"] == "session=fixed-value; lang=a%3B%20b"


async def test_server_variables_take_their_defaults():
    spec = operation("get", "/ping")
    spec["servers"] = [{"url": "/{v}", "variables": {"v": {"default": "v2"}}}, {"url": "https://second.test"}]
    api = Api(spec, client_options={"base_url": "https://own.test"})
    assert (await api.sent()).url == "https://own.test/v2/ping"
    spec["servers"] = [
        {"url": "https://{v}.test:{p}/{v}/", "variables": {"v": {"default": "v2"}, "p": {"default": 81}}}
    ]
    assert (await Api(spec).sent()).url == "https://v2.test:81/v2/ping"


async def test_an_operations_server_wins_over_the_documents_and_base_url_over_both():
    spec = operation(servers=[{"url": "https://files.test/v1"}])
    assert (await Api(spec).sent()).url == "https://files.test/v1/x"
    assert (await Api(spec, base_url="http://own.test/a/").sent()).url == "http://own.test/a/x"


@pytest.mark.parametrize("server", ["/v1", "https://{region}.test", "ftp://api.test"])
async def test_a_call_without_a_server_asks_for_base_url(server):
    api = Api(operation(server=server))
    assert "base_url must be set" in await api.call(tool_retries=2)
    assert not api.requests


async def test_a_given_clients_headers_and_params_are_kept():
    options = {"headers": {"X-Team": "a"}, "params": {"v": "1"}, "auth": httpx.BasicAuth("u", "p")}
    request = await Api(operation(parameters=[parameter("q")]), client_options=options).sent({"q": 2})
    assert request.url.query == b"v=1&q=2"
    assert (request.headers["x-team"], request.headers["authorization"]) == ("a", "Basic dTpw")


async def test_json_is_asked_for_where_the_operation_offers_it():
    content = {"application/xml": {}, "application/hal+json": {"schema": record()}}
    request = await Api(operation(responses={200: {"content": content}})).sent()
    assert request.headers["accept"].startswith("application/hal+json")


async def test_arguments_with_one_clear_meaning_are_converted_before_approval():
    parameters = [parameter("id", "path", INTEGER), parameter("limit", schema=INTEGER | {"default": 10})]
    fields = body(record(count=INTEGER, tags={"type": "array"}, note={"type": ["string", "null"]}))
    api, seen = Api(operation("patch", "/x/{id}", parameters=parameters, requestBody=fields)), []
    arguments = {"id": "4", "limit": None, "count": 4.0, "tags": '["a"]', "note": None}
    assert await api.call(arguments, approver=lambda _, args: seen.append(args) or True) == "done"
    [request] = api.requests
    assert (request.url.raw_path, request.content) == (b"/x/4", b'{"count":4,"tags":["a"],"note":null}')
    assert seen == [{"id": 4, "count": 4, "tags": ["a"], "note": None}]
    for wrong in (True, 4.5, None):
        await api.refusal({"id": wrong})
