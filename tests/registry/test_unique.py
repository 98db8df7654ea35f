import json
import os
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from toolfleet import AgentTool, adapt_tool, mcp_toolset, tool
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
