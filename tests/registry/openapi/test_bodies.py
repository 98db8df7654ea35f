import json
from email import message_from_bytes

import pytest

from tests.registry.openapi.apis import FORM, INTEGER, STRING, Api, body, operation, parameter, record, ref

FILE = {"type": "string", "format": "binary"}


def posting(schema, media_type="application/json", *, schemas=None, parameters=(), **fields):
    declared = body(schema, media_type, **fields)
    return Api(operation("post", requestBody=declared, schemas=schemas, parameters=list(parameters)))


async def sent_json(api, arguments):
    return json.loads((await api.sent(arguments)).content)


def parts(request):
    message = message_from_bytes(
        f"Content-Type: {request.headers['content-type']}\n\n".encode() + request.content
    )
    return [
        (
            p.get_param("name", header="content-disposition"),
            p.get_filename(),
            p["content-type"],
            p.get_payload(decode=True),
        )
        for p in message.get_payload()
    ]


async def test_the_body_keeps_a_contested_name():
    declared = {"parameters": [parameter("id", "path")], "requestBody": body(record(id=INTEGER))}
    request = await Api(operation("put", "/users/{id}", **declared)).sent({"id__path": 1, "id": 2})
    assert (request.url.path, json.loads(request.content)) == ("/users/1", {"id": 2})


async def test_a_form_and_a_cookie():
    api = posting(record(text=STRING), FORM, parameters=[parameter("lang", "cookie")])
    request = await api.sent({"text": "a b", "lang": "en"})
    assert (request.content, request.headers["cookie"]) == (b"text=a+b", "lang=en")
    assert request.headers["content-type"] == FORM


@pytest.mark.parametrize(
    ("encoding", "value", "content"),
    [
        ({"style": "deepObject", "explode": True}, {"k": "v"}, b"metadata%5Bk%5D=v"),
        ({"explode": False}, ["a", "b"], b"metadata=a,b"),
        ({}, ["a", "b"], b"metadata=a&metadata=b"),
        ({}, {"k": 1}, b"metadata=%7B%22k%22%3A1%7D"),
        ({"contentType": "application/json"}, [1], b"metadata=%5B1%5D"),
    ],
)
async def test_form_encodings(encoding, value, content):
    api = posting(record(metadata={}), FORM, encoding={"metadata": encoding})
    assert (await api.sent({"metadata": value})).content == content


async def test_alternatives_are_flat_and_a_call_must_fit_one():
    schemas = {
        "card": record("number", "cvc", number=STRING, cvc=STRING),
        "iban": record("iban", iban=STRING),
    }
    api = posting({"oneOf": [ref("card"), ref("iban")]}, schemas=schemas)
    assert list(api.schema["properties"]) == ["number", "cvc", "iban"]
    assert api.schema.keys().isdisjoint({"oneOf", "anyOf", "allOf", "required", "$defs"})
    assert await sent_json(api, {"iban": "X"}) == {"iban": "X"}
    refusal = await api.refusal({"number": "4"})
    assert '"cvc" is a required' in refusal and '"iban" is a required' in refusal


async def test_overlapping_alternatives_accept_a_value_that_fits_both():
    api = posting({"oneOf": [record(card=STRING), record(iban=STRING)]})
    assert await sent_json(api, {"iban": "X"}) == {"iban": "X"}


async def test_a_body_behind_references_and_all_of_is_sent_whole():
    spec = operation("post", requestBody={"$ref": "#/components/requestBodies/New"})
    spec["components"] = {
        "requestBodies": {"New": body({"allOf": [ref("Base"), record("b", b=INTEGER, a={"minLength": 2})]})},
        "schemas": {"Base": record("a", a=STRING)},
    }
    api = Api(spec)
    assert api.schema["required"] == ["a", "b"]
    assert await sent_json(api, {"a": "xy", "b": 1}) == {"a": "xy", "b": 1}
    await api.refusal({"a": "x", "b": 1})
    assert "typo" in await api.refusal({"a": "xy", "b": 1, "typo": 1})


@pytest.mark.parametrize(
    ("schema", "value"),
    [({"type": "array"}, [1]), (STRING, "a"), ({}, {"a": 1}), ({"oneOf": [STRING, record(a=INTEGER)]}, "a")],
)
async def test_a_body_that_is_not_an_object_is_the_argument_body(schema, value):
    assert await sent_json(posting(schema), {"body": value}) == value


async def test_an_open_body_takes_unlisted_arguments():
    api = posting({"type": "object"}, parameters=[parameter("name")])
    request = await api.sent({"name": "q", "name__body": "b", "more": None})
    assert (request.url.query, json.loads(request.content)) == (b"name=q", {"name": "b", "more": None})
    await api.refusal({"__state__": {}})


async def test_an_optional_body_is_absent_or_whole():
    api = posting(record("to", to=STRING, text=STRING), required=False)
    request = await api.sent({})
    assert not request.content and "content-type" not in request.headers
    assert '"to" is a required' in await api.refusal({"text": "hi"})


async def test_a_required_body_is_sent_even_if_empty():
    assert await sent_json(posting(record(a=STRING)), {}) == {}


async def test_json_is_preferred_and_keeps_its_declared_type():
    content = {
        name: {"schema": record(a=STRING)} for name in ("text/xml", FORM, "application/merge-patch+json")
    }
    request = await Api(operation("patch", requestBody={"content": content})).sent({"a": "é"})
    assert request.headers["content-type"] == "application/merge-patch+json"
    assert request.content == '{"a":"é"}'.encode()


async def test_multipart_fields_and_files():
    schema = record(note=STRING, meta=record(a=INTEGER), scans={"type": "array", "items": ref("File")})
    api = posting(schema, "multipart/form-data", schemas={"File": FILE})
    scans = ["data:image/png;name=my%20scan.png;base64,AP8=", "plain"]
    assert parts(await api.sent({"note": "é", "meta": {"a": 1}, "scans": scans})) == [
        ("note", None, None, "é".encode()),
        ("meta", None, "application/json", b'{"a":1}'),
        ("scans", "my scan.png", "image/png", b"\x00\xff"),
        ("scans", "scans", "application/octet-stream", b"plain"),
    ]
    assert "base64" in await api.refusal({"scans": ["data:image/png;base64,!"]})


async def test_a_file_argument_is_never_read_from_disk(tmp_path):
    (path := tmp_path / "private.txt").write_text("private")
    api = posting(record(file=FILE), "multipart/form-data")
    for text in (str(path), path.as_uri(), f"@{path}"):
        assert parts(await api.sent({"file": text}))[0][3] == text.encode()


async def test_a_file_name_cannot_add_a_part_header():
    api = posting(record(file=FILE), "multipart/form-data")
    request = await api.sent({"file": "data:text/plain;name=a%22%0D%0AX-More:%201;base64,AA=="})
    assert b"\r\nX-More" not in request.content


@pytest.mark.parametrize(
    ("declared", "schema", "value", "media_type", "content"),
    [
        ("text/csv", STRING, "a,b", "text/csv", b"a,b"),
        ("application/xml", record(a=STRING), "<a/>", "application/xml", b"<a/>"),
        ("image/png", FILE, "data:;base64,AP8=", "image/png", b"\x00\xff"),
        ("image/*", {}, "data:image/gif;base64,AP8=", "image/gif", b"\x00\xff"),
        ("*/*", {"type": "array"}, [1], "application/json", b"[1]"),
    ],
)
async def test_raw_bodies(declared, schema, value, media_type, content):
    request = await posting(schema, declared).sent({"body": value})
    assert (request.headers["content-type"], request.content) == (media_type, content)
