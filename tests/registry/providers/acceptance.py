"""What each provider refuses in a tool, written apart from the code that makes the tools acceptable."""

import re

import jsonschema_rs
from anthropic.types import ToolParam
from google.genai import types as gemini
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from referencing.jsonschema import DRAFT202012

from tests.registry.providers.sdks import assert_converse_takes, assert_typed
from toolfleet_registry.providers.schemas import for_provider

PROVIDERS = ("openai", "responses", "anthropic", "gemini", "bedrock")
ARGUMENT_NAMES = {
    "anthropic": r"[a-zA-Z0-9_.-]{1,64}",
    "bedrock": r"[a-zA-Z0-9_.-]{1,64}",
    "gemini": r"[a-zA-Z_][a-zA-Z0-9_]{0,63}",
}


def offered(schema, provider):
    """The parameters that the provider is given for a tool, once they pass its SDK and its rules."""
    [tool] = for_provider([schema], provider)
    if provider == "openai":
        assert_typed(tool, ChatCompletionFunctionToolParam)
        name, parameters = tool["function"]["name"], tool["function"]["parameters"]
    elif provider == "responses":
        assert_typed(tool, FunctionToolParam)
        name, parameters = tool["name"], tool["parameters"]
    elif provider == "anthropic":
        assert_typed(tool, ToolParam)
        name, parameters = tool["name"], tool["input_schema"]
    elif provider == "gemini":
        [declaration] = gemini.Tool.model_validate(tool).function_declarations
        name, parameters = declaration.name, declaration.parameters_json_schema
    else:
        assert_converse_takes(toolConfig={"tools": [tool]})
        name, parameters = tool["toolSpec"]["name"], tool["toolSpec"]["inputSchema"]["json"]
    assert re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name)
    assert faults(parameters, provider) == [], name
    return parameters


def faults(root, provider):
    if not jsonschema_rs.meta.is_valid(root):
        return ["not JSON Schema 2020-12"]
    found = [
        f"{key} at the root" for key in ("anyOf", "oneOf", "allOf", "enum", "not", "$ref") if key in root
    ]
    if root.get("type") != "object" or "properties" not in root:
        found.append("the root is not an object")
    for schema in everything_in(root):
        names = schema.get("properties", {})
        found += [name for name in names if not re.fullmatch(ARGUMENT_NAMES.get(provider, "(?s).*"), name)]
        if "$ref" in schema and schema["$ref"].removeprefix("#/$defs/") not in root.get("$defs", ()):
            found.append(f"{schema['$ref']} leads nowhere")
        if provider in ("openai", "responses", "bedrock") and "array" in schema.get("type", ""):
            found += [] if isinstance(schema.get("items"), dict) else ["array schema missing items"]
        if provider == "gemini":
            found += [f"{name} is not defined" for name in schema.get("required", ()) if name not in names]
            found += ["a keyword beside $ref"] if "$ref" in schema and len(schema) > 1 else []
    if provider == "gemini":
        found += [f"a required loop through {name}" for name in required_loops(root.get("$defs", {}))]
    return found


def everything_in(schema):
    if isinstance(schema, dict):
        yield schema
        for inside in DRAFT202012.subresources_of(schema):
            yield from everything_in(inside)


def required_loops(definitions):
    """The definitions that are left once each that needs no other has been struck out, again and again."""
    needs = {name: set(needed(schema)) for name, schema in definitions.items()}
    while free := [name for name, others in needs.items() if others.isdisjoint(needs)]:
        needs = {name: others for name, others in needs.items() if name not in free}
    return list(needs)


def needed(schema):
    if "$ref" in schema:
        yield schema["$ref"].removeprefix("#/$defs/")
    for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from needed(part)
    for name in schema.get("required", ()):
        yield from needed(schema.get("properties", {}).get(name, {}))
    if schema.get("minItems") and isinstance(schema.get("items"), dict):
        yield from needed(schema["items"])
