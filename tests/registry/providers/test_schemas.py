import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from tests.registry.providers.acceptance import PROVIDERS, faults, offered
from toolfleet import tool
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.providers.argument_names import argument_stand_ins, restore_names
from toolfleet_registry.providers.only import Only
from toolfleet_registry.providers.schemas import for_provider, provider_name

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def named(parameters, name="f"):
    return {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}


def fields(**properties):
    return {"type": "object", "properties": properties}


def only_these(**properties):
    return fields(**properties) | {"required": list(properties), "additionalProperties": False}


# Each schema is refused by some provider. Beside it are arguments that it allows.
AWKWARD = {
    "names": (
        only_these(**{"page[size]": NUMBER, "DateSent<": TEXT, "DateSent>": TEXT}),
        {"page[size]": 1, "DateSent<": "a", "DateSent>": "b"},
    ),
    "long, empty and foreign names": (
        only_these(**{"x" * 65: TEXT, "": TEXT, "año": TEXT}),
        {"x" * 65: "a", "": "b", "año": "c"},
    ),
    "nested names": (
        only_these(rows={"type": "array", "items": only_these(**{"$top": NUMBER})}),
        {"rows": [{"$top": 1}]},
    ),
    "root anyOf": (
        {"anyOf": [only_these(id=NUMBER), only_these(email=TEXT), {"type": "null"}]},
        {"email": "a"},
    ),
    "root oneOf": (
        {"oneOf": [only_these(kind={"const": "a"}), only_these(kind={"const": "b"}, n=NUMBER)]},
        {"kind": "b", "n": 1},
    ),
    "root allOf": (
        {"allOf": [fields(a=TEXT), {"$ref": "#/definitions/B"}], "definitions": {"B": fields(b=TEXT)}},
        {"b": "x"},
    ),
    "root $ref": ({"$ref": "#/$defs/N", "$defs": {"N": fields(next={"$ref": "#/$defs/N"})}}, {"next": {}}),
    "root condition": (
        fields(n=NUMBER) | {"not": only_these(), "if": {"required": ["x"]}, "then": fields(n={"minimum": 5})},
        {"n": 1},
    ),
    "no schema": ({}, {}),
    "bare array": (fields(a={"type": ["array", "null"]}), {"a": [1, "b"]}),
    "mixed tuple": (
        fields(a={"type": "array", "prefixItems": [TEXT, NUMBER], "items": False}),
        {"a": ["a", 1]},
    ),
    "open tuple": (fields(a={"type": "array", "prefixItems": [TEXT]}), {"a": ["a", 1]}),
    "draft 7 tuple": (
        fields(a={"type": "array", "items": [TEXT, NUMBER], "additionalItems": False}),
        {"a": ["a", 1]},
    ),
    "draft 4 bound": (fields(a=NUMBER | {"minimum": 0, "exclusiveMinimum": True}), {"a": 1}),
    "draft 3 required": (fields(a=TEXT | {"required": True}), {"a": "x"}),
    "misplaced required": (fields(a=TEXT, required=["a"]), {"a": "x"}),
    "Python's types": (
        {"type": "dict", "properties": {"a": {"type": "float"}, "b": {"type": "any"}}},
        {"a": 1.5, "b": []},
    ),
    "reference to a property": (fields(**{"a[]": TEXT, "b": {"$ref": "#/properties/a[]"}}), {"b": "x"}),
    "lost reference": (fields(a={"$ref": "#/$defs/Gone"}, b={"$ref": "other.json"}), {"a": 1}),
    "required loop": (
        fields(a={"$ref": "#/$defs/N"})
        | {"$defs": {"N": only_these(next={"anyOf": [{"$ref": "#/$defs/N"}, TEXT]})}},
        {"a": {"next": {"next": "end"}}},
    ),
    "required without a property": (fields() | {"required": ["a"]}, {"a": 1}),
    "malformed required": (fields() | {"required": [[]], "$ref": {}}, {}),
}


def as_offered(value, stand_ins, offer):
    """The arguments as a model would write them for this offer."""
    text = json.dumps(value)
    for stand_in, name in stand_ins.items():
        text = (
            text.replace(f"{json.dumps(name)}:", f'"{stand_in}":') if stand_in in json.dumps(offer) else text
        )
    return json.loads(text)


@pytest.mark.parametrize("case", AWKWARD)
def test_an_awkward_schema_is_accepted_and_its_calls_map_back(case):
    schema, arguments = AWKWARD[case]
    before, stand_ins = copy.deepcopy(schema), argument_stand_ins(schema)
    assert any(faults(schema, provider) for provider in PROVIDERS)
    for provider in PROVIDERS:
        offer = offered(named(schema), provider)
        written = as_offered(arguments, stand_ins, offer)
        Draft202012Validator(offer).validate(written)
        assert restore_names(written, stand_ins) == arguments
    assert schema == before


class Address(BaseModel):
    city: str
    near: list["Address"] = []


@tool
def ship(to: Address, weight: float = 1, tags: list[str] | None = None, at: tuple[float, float] = (0, 0)):
    """Ship a parcel."""


def test_an_acceptable_schema_is_offered_as_it_is():
    assert offered(ship.schema(), "anthropic") == ship.parameters()
    assert for_provider([ship.schema()], "plain") == [ship.schema()["function"]]


def test_a_tuple_keeps_its_type_and_length():
    at = offered(ship.schema(), "openai")["properties"]["at"]
    assert (at["items"], at["minItems"], at["maxItems"], "prefixItems" in at) == (NUMBER, 2, 2, False)


def test_what_is_reworded_keeps_its_meaning():
    def offer(case):
        return offered(named(AWKWARD[case][0]), "anthropic")

    assert offer("draft 4 bound")["properties"]["a"] == NUMBER | {"exclusiveMinimum": 0}
    assert offer("misplaced required") == offer("draft 3 required") == fields(a=TEXT) | {"required": ["a"]}
    assert offer("root oneOf")["required"] == ["kind"]
    assert offer("root oneOf")["description"] == "Give exactly one of: kind=a; kind=b and n."
    assert "Stands for `DateSent<`." in [
        each["description"] for each in offer("names")["properties"].values()
    ]
    assert offer("reference to a property")["$defs"] == {"a__": TEXT}


def test_a_name_is_changed_only_for_a_provider_that_refuses_it():
    schema = named(fields(**{"x-id": TEXT}))
    assert [each for each in PROVIDERS if "x-id" not in offered(schema, each)["properties"]] == ["gemini"]


def test_a_pattern_that_openai_cannot_compile_is_left_out():
    offer = offered(named(fields(a=TEXT | {"pattern": r"^\p{L}+$"}, b=TEXT | {"pattern": "^a"})), "openai")
    assert offer["properties"] == {"a": TEXT, "b": TEXT | {"pattern": "^a"}}


def test_a_stand_in_never_takes_a_real_name():
    [taken] = argument_stand_ins(fields(**{"a[]": TEXT}))
    stand_ins = argument_stand_ins(fields(**{"a[]": TEXT, taken: TEXT}))
    assert list(stand_ins.values()) == ["a[]"] and taken not in stand_ins


def test_an_argument_under_both_its_names_is_invalid():
    [stand_in] = stand_ins = argument_stand_ins(fields(**{"a[]": TEXT}))
    with pytest.raises(InvalidCall, match="the same argument"):
        restore_names({stand_in: "x", "a[]": "y"}, stand_ins)


WORDS = st.sampled_from(
    [
        *(
            "type",
            "properties",
            "required",
            "items",
            "prefixItems",
            "anyOf",
            "oneOf",
            "allOf",
            "then",
            "enum",
        ),
        *(
            "$ref",
            "$defs",
            "#",
            "#/$defs/a b",
            "#/anyOf/0",
            "a b",
            "array",
            "object",
            "description",
            "maxItems",
        ),
        *("additionalProperties", "patternProperties", "pattern", "("),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(st.dictionaries(WORDS, JUNK, max_size=5))
def test_no_fault_in_a_schema_fails_the_request(schema):
    for provider in ("gemini", "bedrock"):
        offered(named(schema), provider)
        offered(named(fields(a=schema)), provider)


@pytest.mark.parametrize(("provider", "most"), [("openai", 128), ("gemini", 512)])
def test_too_many_tools_are_refused_with_the_way_out(provider, most):
    schemas = [named({}, f"f{n}") for n in range(most + 1)]
    assert for_provider(schemas[:most], provider)
    with pytest.raises(ValueError, match=rf"at most {most} .* there are {most + 1}; .*only="):
        for_provider(schemas, provider)
    assert len(for_provider(schemas)) == most + 1


def test_only_takes_names_patterns_and_stand_ins():
    names = ["orders_find", "orders_refund", "crm.find", "a[0]", "Orders_x"]

    def chosen(patterns):
        return list(filter(Only(patterns).allows, names))

    assert chosen(["orders_*", "a[0]"]) == ["orders_find", "orders_refund", "a[0]"]
    assert chosen("crm.find") == chosen([provider_name("crm.find")]) == ["crm.find"]
    assert chosen([]) == chosen(["orders"]) == []
    with pytest.raises(ValueError, match="did you mean 'orders_find'"):
        Only(["orders_*", "order_find"]).require_matches(names)


@pytest.mark.parametrize("patterns", [3, [3], [""], ["a\n"], ["a"] * 1001], ids=range(5))
def test_bad_patterns_are_refused(patterns):
    with pytest.raises((TypeError, ValueError), match="only"):
        Only(patterns)


def test_a_caller_that_changes_what_was_offered_does_not_change_the_next_offer():
    for_provider([named(fields(a=TEXT))], "anthropic")[0]["input_schema"]["properties"]["a"].clear()
    assert for_provider([named(fields(a=TEXT))], "anthropic")[0]["input_schema"] == fields(a=TEXT)


def test_a_reference_to_an_anchor_keeps_its_schema():
    schema = fields(a={"$ref": "#code"}) | {"$defs": {"Code": {"$anchor": "code", **TEXT}}}
    offered_schema = for_provider([named(schema)], "anthropic")[0]["input_schema"]
    assert offered_schema == fields(a={"$ref": "#/$defs/Code"}) | {"$defs": {"Code": TEXT}}
