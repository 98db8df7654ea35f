import copy
import datetime
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tests.registry.openapi.apis import (
    INTEGER,
    STRING,
    Api,
    body,
    document,
    operation,
    parameter,
    record,
    ref,
)
from toolfleet_registry.errors import InvalidCall


def taking(schema, **schemas):
    return Api(operation("post", requestBody=body(record(v=schema)), schemas=schemas))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [ref("Count")], "nullable": True}, None, "a"),
        ({"type": "number", "minimum": 1, "exclusiveMinimum": True}, 1.5, 1),
        ({"type": "number", "maximum": 1, "exclusiveMaximum": False}, 1, 2),
        ({"type": "string", "enum": []}, "a", 1),
        ({"type": "string", "enum": [1, True]}, "true", "2"),
        ({"type": "string", "enum": [datetime.date(2024, 1, 2)]}, "2024-01-02", "a"),
        ({"type": "string", "pattern": "(unclosed", "required": True, "maxLength": "9"}, "a", 1),
        ({"type": "int", "minimum": 1, "maximum": float("inf")}, 1, 0),
        ({"type": "array", "items": [INTEGER]}, [1], ["a"]),
        (record(type=STRING, nullable=INTEGER, **{"$ref": STRING}), {"$ref": "a"}, {"nullable": "a"}),
        ({"type": "object", "default": {"$ref": "#/nowhere"}}, {}, 1),
        ({"$ref": "#count"}, 1, "a"),
        ({"$ref": "https://schemas.test/count"}, 1, "a"),
    ],
)
async def test_schemas_become_json_schema_2020_12(schema, good, bad):
    api = taking(schema, Count=INTEGER | {"$anchor": "count", "$id": "https://schemas.test/count"})
    Draft202012Validator.check_schema(api.schema)
    assert json.loads((await api.sent({"v": good})).content) == {"v": good}
    await api.refusal({"v": bad})


async def test_a_cycle_is_kept_with_only_the_definitions_in_use():
    api = taking(ref("Node"), Node=record(next=ref("Node"), n=ref("N")), N=INTEGER, Unused=STRING)
    assert api.schema["$defs"].keys() == {"Node", "N"}
    assert "v.next.next.n" in await api.refusal({"v": {"next": {"next": {"n": "a"}}}})


@pytest.mark.parametrize("top", [ref("Pet"), record(pet=ref("Pet"))])
async def test_subtypes_that_include_their_own_union_validate(top):
    schemas = {
        "Pet": {"oneOf": [ref("Cat"), ref("Dog")]},
        "Cat": {"allOf": [ref("Pet"), record("lives", lives=INTEGER)]},
        "Dog": {"allOf": [ref("Pet"), record("bark", bark=STRING)]},
    }
    api = Api(operation("post", requestBody=body(top), schemas=schemas))
    good, bad = ({"pet": pet} if "properties" in top else pet for pet in ({"bark": "a"}, {"bark": 1}))
    await api.sent(good)
    await api.refusal(bad)


async def test_a_long_chain_of_references_loads():
    schemas = {f"S{n}": record(next=ref(f"S{n + 1}")) for n in range(1500)} | {"S1500": STRING}
    api = taking(ref("S0"), **schemas)
    assert len(api.schema["$defs"]) == 1501
    await api.refusal({"v": {"next": 1}})


async def test_read_only_fields_are_neither_offered_nor_required():
    schemas = {"Id": {"readOnly": True}, "Base": record("id", id=ref("Id"), name=STRING)}
    composed = {"allOf": [ref("Base"), {"required": ["id", "name"]}]}
    top = Api(operation("post", requestBody=body(composed), schemas=schemas))
    assert (list(top.schema["properties"]), top.schema["required"]) == (["name"], ["name"])
    await taking(composed, **schemas).sent({"v": {"name": "a"}})


def names(paths, **options):
    return {tool.path: tool.name for tool in Api(document(paths), **options).tools}


def test_names_are_legal_unique_and_independent_of_order_and_filter():
    ids = ["a.b", "a_b", "twice", "twice", "x" * 70, "x" * 71, "注文", "repos/get", 7, None]
    paths = {f"/p{n}/{{id}}": {"get": {"operationId": id}} for n, id in enumerate(ids)}
    found = names(paths)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in found.values())
    assert len(set(found.values())) == len(ids)
    assert [found[f"/p{n}/{{id}}"] for n in (1, 7, 8, 9)] == ["a_b", "repos_get", "7", "get_p9_id"]
    assert names(dict(reversed(paths.items()))) == found
    kept = names(paths, operations=["a.b", "get_p9_id"])
    assert kept == {path: found[path] for path in ("/p0/{id}", "/p9/{id}")}


def test_an_unknown_operation_is_an_error_that_names_the_nearest():
    with pytest.raises(ValueError, match="did you mean 'get_pets'"):
        names({"/pets": {"get": {}}}, operations=["get_pet"])
    assert names({"/pets": {"get": {}}}, operations=[]) == {}


async def test_the_methods_of_3_2():
    api = Api(document({"/x": {"query": {}, "additionalOperations": {"COPY": {}}}}, version="3.2.0"))
    assert [(await api.sent(name=tool.name)).method for tool in api.tools] == ["QUERY", "COPY"]


async def test_odd_operations_cost_no_others(caplog):
    endless = record()
    endless["properties"]["self"] = endless
    paths = {
        "/gone": {"$ref": "#/nowhere"},
        "/empty": None,
        "/text": {"get": "soon"},
        "/endless": {"post": {"requestBody": body(endless)}},
        "/remote": {"post": {"requestBody": body({"$ref": "https://schemas.test/a.json"})}},
        "/lost": {"get": {"parameters": [{"$ref": "#/nowhere"}, None, parameter("kept")]}},
        "/loop": {"post": {"requestBody": body(record(a=ref("Loop")))}},
        "/good": {"get": {"operationId": "op"}},
    }
    api = Api(document(paths, schemas={"Loop": ref("Loop")}))
    for tool in api.tools:
        Draft202012Validator.check_schema(tool.schema()["function"]["parameters"])
    await api.sent()
    await api.sent({"body": [1]}, "post_remote")
    await api.sent({"kept": 1}, "get_lost")
    await api.sent({"a": 1}, "post_loop")
    assert "cannot be called" in await api.call(name="post_endless")
    assert "remote references are not fetched" in caplog.text and "/gone is left out" in caplog.text


KEYS = """
$ref type properties items allOf oneOf anyOf not required enum const nullable readOnly pattern minimum
exclusiveMinimum additionalProperties patternProperties dependentRequired examples format description
name in schema content application/json multipart/form-data encoding style url variables parameters
requestBody servers
"""
ODD = st.recursive(
    st.sampled_from(
        [None, True, False, 0, -1.5, "", "(", "query", "path", "object", "#/components/schemas/A"]
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=12,
)


@settings(max_examples=150, deadline=None, database=None)
@given(ODD)
def test_any_value_in_any_place_gives_a_usable_schema(odd):
    operations = {
        "get": {"parameters": [odd, parameter("a", schema=odd)], "responses": odd, "servers": odd},
        "put": {"requestBody": body(odd, "multipart/form-data", encoding=odd), "summary": odd},
        "post": {"requestBody": body(ref("A")), "operationId": odd},
        "patch": {"requestBody": odd, "parameters": odd},
    }
    spec = document({"/x": operations, "/y": odd}, schemas={"A": odd}, securitySchemes=odd)
    before = copy.deepcopy(spec)
    for tool in Api(spec).tools:
        Draft202012Validator.check_schema(tool.parameters())
        try:
            assert tool.validate(b'{"a": {"name": 1}}') == {"a": {"name": 1}}
        except InvalidCall as error:
            assert "invalid arguments" in str(error)
    assert spec == before


def test_a_constraint_that_is_ignored_is_logged(caplog):
    code = {"type": "string", "pattern": "(", "maxLength": 3, "title": 7}
    [tool] = Api(document({"/a": {"post": {"requestBody": body(record(code=code))}}})).tools
    assert tool.schema()["function"]["parameters"]["properties"]["code"] == {"type": "string", "maxLength": 3}
    assert set(caplog.messages) == {"calls are not checked against pattern: '(', which is not a legal value"}
