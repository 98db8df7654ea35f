import functools
from datetime import date
from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.tools import call
from toolfleet import FunctionTool, Registry, RunContext, Step, Tool, coerce_tools, execute_tool_calls, tool


class Address(BaseModel):
    city: str


class Speed(Enum):
    FAST = "fast"


async def one(function, **arguments):
    (content,) = await execute_tool_calls([call("it", **arguments)], {"it": function})
    return content


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def ship(ctx, __state__, where: RunContext, to: Address, count: Annotated[int, Field(gt=0)] = 1):
        """Ship a parcel.

        Args:
            count: How many.
        """

    assert isinstance(ship, Tool)
    schema = ship.schema()
    assert (schema["type"], schema["function"]["name"]) == ("function", "ship")
    assert schema["function"]["description"] == "Ship a parcel."
    parameters = schema["function"]["parameters"]
    assert (list(parameters["properties"]), parameters["required"]) == (["to", "count"], ["to"])
    count = {"type": "integer", "default": 1, "exclusiveMinimum": 0, "description": "How many."}
    assert parameters["properties"]["count"] == count


async def test_arguments_arrive_as_their_annotated_types():
    def it(n: int, /, to: Address, day: date, speed: Speed, *, schema: str = "kept"):
        return repr((n, to, day, speed.name, schema))

    got = await one(it, n="3", to={"city": "Oslo"}, day="2027-01-02", speed="fast")
    assert got == "(3, Address(city='Oslo'), datetime.date(2027, 1, 2), 'FAST', 'kept')"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [({"n": 19.99}, "n: "), ({}, "n: Field required"), ({"n": 1, "m": 2}, "m: unknown argument")],
)
async def test_bad_arguments_are_refused_by_name(arguments, named):
    def it(n: int):
        raise AssertionError

    assert (await one(it, **arguments)).startswith(f"Error: invalid arguments: {named}")


@pytest.mark.parametrize("name", ["ctx", "__ctx__", "__state__", "credential", "auth_headers", "context"])
async def test_a_call_cannot_set_an_injected_name_even_through_kwargs(name):
    def it(context: RunContext, **rest):
        return rest

    assert await one(it, other=1) == '{"other":1}'
    assert await one(it, **{name: 1}) == f"Error: invalid arguments: {name}: unknown argument"


async def test_credential_is_an_ordinary_argument_without_auth():
    assert await one(lambda credential: credential, credential="a diploma") == "a diploma"


async def test_a_partial_keeps_its_bound_arguments_from_the_model():
    def pay(account: str, amount: int):
        return f"{account} {amount}"

    bound = functools.partial(pay, account="ours")
    assert await one(bound, amount=1) == "ours 1"
    assert "account: unknown argument" in await one(bound, amount=1, account="theirs")


async def test_callable_objects_and_sync_wrappers_of_coroutines_are_awaited():
    class Greeter:
        async def __call__(self, name: str):
            return f"hello {name}"

    assert await one(Greeter(), name="you") == "hello you"
    assert await one(lambda name: Greeter()(name), name="you") == "hello you"


async def test_a_tool_can_still_be_called_and_executed_directly():
    double = tool(lambda n: 2 * n, name="double")
    assert (double(2), await double.execute(RunContext(), n=3)) == (4, 6)


@pytest.mark.parametrize(
    "option",
    [
        {"timeout": 0},
        {"timeout": float("nan")},
        {"retries": -1},
        {"retries": True},
        {"rate_limit": "often"},
        {"concurrency": 0},
        {"idempotent": "no"},
        {"queue": "a b"},
        {"per_identity": True},
        {"auth": "token"},
    ],
)
def test_a_bad_option_is_refused_where_it_is_given(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        FunctionTool(lambda: None, **option)


def test_a_generator_is_no_tool():
    def numbers():
        yield 1

    with pytest.raises(TypeError, match="generator"):
        tool(numbers)


def test_a_registry_coerces_and_refuses_two_tools_of_one_name():
    def ping():
        pass

    made, step = tool(ping, name="made"), Step(ping, when=False)
    assert coerce_tools([made, step]) == [made, step]
    assert list(Registry([ping, made])) == ["ping", "made"]
    with pytest.raises(ValueError, match="two tools are named 'ping'"):
        Registry([ping, step])
    with pytest.raises(TypeError, match="not a str"):
        coerce_tools(["ping"])


async def test_renaming_a_tool_does_not_get_it_past_an_approver_that_tests_the_name():
    gated = tool(lambda: "ran", name="refund", approver=lambda name, args: name != "refund")
    assert "not approved" in await one(gated)


async def test_a_registry_offers_only_what_is_available():
    registry = Registry(
        [tool(lambda: 1, name="a"), Step(tool(lambda: 1, name="b"), lambda ctx: ctx.identity)]
    )
    assert [t["name"] for t in await registry.schemas(provider="anthropic")] == ["a"]
    assert [t["name"] for t in await registry.schemas(RunContext("someone"), "anthropic")] == ["a", "b"]
