import copy

import jsonschema
import pytest

from tests.registry.test_conversion import validated, with_schema
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.tools.repair import repair_schema

INTEGER = {"type": "integer"}
DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"


def holding(x, **more):
    return {"type": "object", "properties": {"x": x, "n": INTEGER}, **more}


def check(schema, good, *bad):
    before, made = copy.deepcopy(schema), with_schema(schema)
    advertised = made.schema()["function"]["parameters"]
    jsonschema.Draft202012Validator.check_schema(advertised)
    assert (schema, repair_schema(advertised)) == (before, advertised)
    assert validated(made, **good, n="1") == good | {"n": 1}
    for arguments in (good | {"n": "many"}, *bad):
        with pytest.raises(InvalidCall):
            validated(made, **arguments)


@pytest.mark.parametrize(
    "faulty",
    [
        {"type": "any"},
        {"type": []},
        {"type": "string", "pattern": "(", "description": None, "minLength": -1, "enum": []},
        {"type": "string", "enum": "a", "required": False, "examples": "a", "format": 1},
        {"$ref": "#/$defs/missing"},
        {"$ref": "elsewhere.json#/a"},
        {"$ref": "#/properties/x"},
        {"$ref": 7},
        {"anyOf": []},
        {"allOf": {"type": "string"}},
        {"oneOf": [{"type": "string"}, {"type": "wrong"}]},
        {"not": {"type": "wrong"}},
        {"properties": ["a"], "items": None, "$id": "not a uri", "$schema": "none"},
        None,
        "Some text.",
    ],
    ids=str,
)
def test_a_fault_costs_only_the_constraint_that_it_is_in(faulty):
    check(holding(faulty), {"x": "a"})


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (holding({"type": "int", "minimum": "1"}), 1, 0),
        (holding("string"), "a", 1),
        (holding({"type": "string", "nullable": True}), None, 1),
        (holding({"type": "string", "enum": [1, 2]}), 1, 3),
        (holding({"minimum": 0, "exclusiveMinimum": True}, **{"$schema": DRAFT_4}), 1, 0),
        (holding({"minimum": 0, "exclusiveMinimum": True}), 1, 0),
        (holding({"items": [INTEGER], "additionalItems": False}), [1], [1, 2]),
        (holding({"items": [INTEGER, {"$ref": "#/properties/x/items/0"}]}), [1, 2], [1, "a"]),
        (holding({"dependencies": {"a": ["b"]}}), {"a": 1, "b": 1}, {"a": 1}),
        (holding({"$ref": "#/definitions/a b"}, definitions={"a b": INTEGER}), 1, "a"),
        (holding({"$ref": "#/components/a"}, components={"a": {"type": "int"}}), 1, "a"),
        (holding({"$ref": "#a"}, definitions={"b": {"id": "#a", **INTEGER}}), 1, "a"),
        (holding({"$ref": "#/properties/n", "maximum": 0}, **{"$schema": DRAFT_7}), 1, "a"),
        (holding(INTEGER, **{"$schema": "https://example.com/own-dialect"}), 1, "a"),
    ],
)
def test_older_and_looser_spellings_keep_their_meaning(schema, good, bad):
    check(schema, {"x": good}, {"x": bad})


def test_required_counts_wherever_it_was_put():
    check(holding({"type": "string", "required": True}), {"x": "a"}, {})
    check({"properties": {"x": {}, "n": INTEGER, "required": ["x"]}}, {"x": "a"}, {})
    check(holding({}, required=["x", "x", None]), {"x": "a"}, {})


def test_an_argument_may_be_named_like_a_keyword():
    properties = {"required": {"type": "boolean"}, "type": {"type": "string"}, "id": INTEGER, "$ref": INTEGER}
    schema = {"type": "object", "properties": properties, "required": ["type"], "x-note": {"id": 1}}
    assert repair_schema(schema) == schema


def test_dropped_constraints_are_logged_once_with_their_places(caplog):
    schema = {"properties": {"code": {"pattern": "("}, "to": {"$ref": "#/gone"}, "n": {"type": "int"}}}
    for _ in range(2):
        repair_schema(schema, "lookup")
    repair_schema({"properties": {"n": {"type": "int"}}}, "mended")
    [message] = caplog.messages
    assert message.startswith("lookup: ") and message.endswith(
        ": #/properties/code/pattern, #/properties/to/$ref"
    )
