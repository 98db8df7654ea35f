"""Vendors' documents, judged by a second JSON Schema library and by a separate reading of each."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from tests.data import public_data
from tests.registry.openapi.apis import Api
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.openapi.parsing import parse_file

OPERATIONS = {
    "adyen-legal-entity-v3.json": 34,
    "kubernetes-batch-v1.json": 29,
    "oai-path-item-3.2.yaml": 3,
    "oai-petstore-expanded.yaml": 4,
    "openai.yaml": 288,
    "readme-file-uploads-3.0.json": 3,
    "readme-parameters-style-3.0.json": 25,
    "readme-polymorphism-3.0.json": 13,
    "readme-schema-circular-3.0.json": 3,
    "readme-server-variables-3.0.json": 4,
    "swagger-petstore3.yaml": 19,
    "twilio-api-v2010.json": 197,
}


def followed(root, node):
    while "$ref" in node:
        steps, node = node["$ref"].split("/")[1:], root
        for step in steps:
            node = node[step]
    return node


def field_names(root, schema):
    schema = followed(root, schema)
    own = {name for name, field in schema.get("properties", {}).items() if not field.get("readOnly")}
    parts = [part for key in ("allOf", "anyOf", "oneOf") for part in schema.get(key, [])]
    return own.union(*(field_names(root, part) for part in parts))


def declared_names(root, tool):
    item = root["paths"][tool.path]
    operation = item.get(tool.method.lower()) or item["additionalOperations"][tool.method]
    names = {followed(root, p)["name"] for p in item.get("parameters", []) + operation.get("parameters", [])}
    if content := followed(root, operation.get("requestBody", {})).get("content"):
        names |= field_names(
            root, content.get("application/json", next(iter(content.values()))).get("schema", {})
        )
    return names - {"Authorization"}


@pytest.mark.parametrize(("file", "count"), OPERATIONS.items())
def test_every_operation_is_a_sound_tool(file, count, caplog):
    root = parse_file(public_data("openapi") / file)
    tools = Api(root, base_url="https://api.test").tools
    assert len({tool.name for tool in tools}) == len(tools) == count
    definitions = {}
    for tool in tools:
        schema = dict(tool.parameters())
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool.name)
        used = set(re.findall(r'"\$ref": "([^"]*)"', json.dumps(schema, allow_nan=False)))
        assert used == {f"#/$defs/{name}" for name in schema.get("$defs", ())}
        definitions |= schema.pop("$defs", {})
        Draft202012Validator.check_schema(schema)
        offered = {re.sub(r"__(path|query|header|cookie)$", "", name) for name in schema["properties"]}
        assert declared_names(root, tool) <= offered, tool.name
        if "required" in schema:
            with pytest.raises(InvalidCall, match="required"):
                tool.validate(b"{}")
    Draft202012Validator.check_schema({"$defs": definitions})
    assert not caplog.records


async def test_a_form_of_a_public_document():
    api = Api(public_data("openapi") / "twilio-api-v2010.json", operations=["CreateMessage"])
    account = "AC" + "0" * 32
    arguments = {"AccountSid": account, "To": "+15550100", "MediaUrl": ["a", "b"]}
    request = await api.sent(arguments, "CreateMessage")
    assert request.url.path == f"/2010-04-01/Accounts/{account}/Messages.json"
    assert request.content == b"To=%2B15550100&MediaUrl=a&MediaUrl=b"
