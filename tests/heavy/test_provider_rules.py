"""Every tool of the public data sets, held against each provider's SDK and rules."""

import json

import pytest

from tests.data import public_data
from tests.registry.openapi.test_public_documents import OPERATIONS
from tests.registry.providers.acceptance import PROVIDERS, offered
from toolfleet import openapi_toolset
from toolfleet_registry.providers.argument_names import argument_stand_ins, restore_names


def assert_offered_whole(schema):
    original = schema["function"]["parameters"]
    stand_ins = argument_stand_ins(original)
    for provider in PROVIDERS:
        offer = offered(schema, provider)
        assert (
            restore_names(dict.fromkeys(offer["properties"]), stand_ins).keys()
            == original["properties"].keys()
        )
        assert {stand_ins.get(name, name) for name in offer.get("required", ())} == set(
            original.get("required", ())
        )


@pytest.mark.parametrize(("file", "count"), OPERATIONS.items())
def test_every_provider_accepts_every_operation(file, count):
    tools = openapi_toolset(public_data("openapi") / file, base_url="https://api.test")
    assert len(tools) == count
    for tool in tools:
        assert_offered_whole(tool.schema())


def test_every_provider_accepts_every_tool_of_the_function_calling_leaderboard():
    with (public_data("tool-calls") / "bfcl.jsonl").open(encoding="utf-8") as lines:
        functions = [function for batch in map(json.loads, lines) for function in batch["tools"]]
    assert functions
    for function in functions:
        assert_offered_whole({"type": "function", "function": function})
