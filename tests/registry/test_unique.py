import json
import os
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated

import httpx
import pytest
from langchain_core.tools import StructuredTool
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, SecretStr
from pydantic.alias_generators import to_camel

from tests.registry.batches import call
from tests.registry.mcp_scripted import scripted
from tests.registry.openapi.apis import Api, operation, parameter
from toolfleet import (
    AgentTool,
    Registry,
    ToolAuthRequired,
    adapt_tool,
    execute_tool_calls,
    mcp_server,
    mcp_toolset,
    tool,
)
from toolfleet_registry.tools.digests import digest_of


def refund(
    order_id: int, amount: Decimal = Decimal(1), at: datetime | None = None, pin: SecretStr | None = None
):
    pass


def uniqueness(made, **arguments):
    return made.uniqueness(made.validate(json.dumps(arguments).encode()))


def remote(**policy):
    schema = {"properties": {"n": {"type": "number", "default": 5}}}
    return mcp_toolset([{"name": "remote", "inputSchema": schema}], print, **policy)[0]


def test_the_key_follows_the_named_values_and_the_other_digest_all_of_them():
    made = tool(refund, unique_by=["order_id"], unique_for=60)
    first, larger = uniqueness(made, order_id=7), uniqueness(made, order_id=7, amount=2)
    assert first == uniqueness(made, order_id="7", amount="1.00")
    assert (first.key, first.seconds) == (larger.key, 60)
    assert first.arguments != larger.arguments
    assert first.key != uniqueness(made, order_id=70).key
    assert uniqueness(tool(refund), order_id=7) is None


def test_values_are_compared_and_not_their_spelling():
    made = tool(refund, unique_by=["at", "pin"])
    noon = uniqueness(made, order_id=1, at="2027-01-02T12:00:00Z", pin="1")
    assert noon == uniqueness(made, order_id=1, at="2027-01-02T13:00:00+01:00", pin="1")
    assert noon.key != uniqueness(made, order_id=1, at="2027-01-02T12:00:00Z", pin="2").key
    assert uniqueness(remote(unique_by=["n"])) == uniqueness(remote(unique_by=["n"]), n=5.0)


class CamelOrder(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    order_id: str


def by_annotation(order_id: Annotated[str, Field(alias="orderId")]):
    """Refund an order."""


def by_default(order_id: str = Field("", validation_alias=AliasChoices("orderId", "order"))):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda **policy: tool(by_annotation, **policy),
        lambda **policy: tool(by_default, **policy),
        lambda **policy: adapt_tool(
            StructuredTool.from_function(by_annotation, args_schema=CamelOrder), **policy
        ),
    ],
)
def test_an_argument_with_an_alias_tells_calls_apart(make):
    made = make(unique_by=["orderId"])
    assert uniqueness(made, orderId="A") == uniqueness(made, orderId="A")
    assert uniqueness(made, orderId="A").key != uniqueness(made, orderId="B").key


@pytest.mark.parametrize(
    ("reply", "is_sent_again"),
    [
        (httpx.ConnectError("refused"), True),
        *((httpx.Response(status), True) for status in (402, 429, 503)),
        (httpx.ReadError("dropped"), False),
        *((httpx.Response(status), False) for status in (500, 504)),
        (httpx.Response(303, headers={"location": "https://receipts.test/1"}), False),
    ],
)
async def test_a_failed_request_frees_its_values_only_if_the_server_did_nothing(reply, is_sent_again):
    api = Api(operation("post", parameters=[parameter("order")]), reply, unique_by=["order"])
    await execute_tool_calls([call("op", order="A")] * 2, api.tools)
    assert len(api.requests) == 1 + is_sent_again


@pytest.mark.parametrize(
    ("reply", "is_sent_again"),
    [
        ({"error": {"code": -32602, "message": "invalid params"}}, True),
        ({"error": {"code": -32603, "message": "internal error"}}, False),
        ({"result": {"content": [], "isError": True}}, False),
    ],
)
async def test_an_mcp_failure_frees_its_values_only_if_the_call_was_refused(reply, is_sent_again):
    listed = mcp_server(scripted({"name": "raw", "inputSchema": {"properties": {"order": {}}}}))
    tools = Registry([listed[-1].replace(unique_by=["order"])])
    lines = json.dumps({"jsonrpc": "2.0", "id": "ID"} | reply).replace('"ID"', "ID")
    calls = [call("raw", order="A", lines=lines, note=note) for note in "ab"]
    first, second = await execute_tool_calls(calls, tools)
    await tools.aclose()
    assert first.startswith("Error: ToolError")
    assert second == first if is_sent_again else "an earlier call" in second


async def test_a_call_that_lacked_consent_frees_its_values():
    consents = [False, True]

    def pay(order: str):
        if not consents.pop(0):
            raise ToolAuthRequired("pay")
        return "paid"

    contents = await execute_tool_calls([call("pay", order="A")] * 2, [tool(pay, unique_by=["order"])])
    assert contents == ["error: tool pay requires authorization", "paid"]


def test_digests_are_equal_in_any_process():
    code = "from toolfleet_registry.tools.digests import *; print(digest_by_value({'s': set('abcdefgh')}))"
    printed = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1


def test_deeply_nested_arguments_have_a_digest():
    one, two = {"a": 1}, {"a": 2}
    for _ in range(60):
        one, two = {"a": one}, {"a": two}
    assert digest_of(one) != digest_of(two)


@pytest.mark.parametrize(
    "make",
    [
        lambda **policy: tool(refund, **policy),
        lambda **policy: tool(refund).replace(**policy),
        lambda **policy: remote().replace(**policy),
        lambda **policy: AgentTool(SimpleNamespace(run=lambda prompt: prompt), **policy),
        lambda **policy: adapt_tool(SimpleNamespace(run=refund), **policy),
        remote,
    ],
)
def test_a_name_that_the_tool_lacks_is_refused_for_every_kind(make):
    with pytest.raises(ValueError, match="unique_by names 'order', but its arguments are"):
        make(unique_by=["order"])


@pytest.mark.parametrize(
    "policy",
    [{"unique_by": []}, {"unique_by": [1]}, {"unique_for": 5}, {"unique_for": 0, "unique_by": ["order_id"]}],
)
def test_a_bad_option_is_refused(policy):
    with pytest.raises(ValueError, match=next(iter(policy))):
        tool(refund, **policy)
