import asyncio
import io

import pytest
from pydantic import BaseModel

from tests.tools import call
from toolfleet import Deny, Pause, RunContext, execute_tool_calls, resolve_approval, tool


async def pauses(name, args):
    return "PAUSE"


@pytest.mark.parametrize(
    ("approver", "verdict"),
    [
        (None, "approve"),
        ("auto", "approve"),
        ("deny", "deny"),
        ("pause", "pause"),
        (pauses, "pause"),
        (lambda name, args: "Approve", "approve"),
        (lambda name, args: True, "approve"),
        (lambda name, args: False, "deny"),
        (lambda name, args: "yes", "deny"),
        (lambda name, args: 1, "deny"),
        (lambda name, args: None, "deny"),
        (lambda name, args: args["missing"], "deny"),
    ],
)
async def test_verdicts(approver, verdict):
    assert await resolve_approval(approver, "refund", {}) == verdict


@pytest.mark.parametrize("approver", ["Deny", "manual", "approve", "", 0, False, True, {"refund"}])
async def test_anything_else_is_no_approver_wherever_it_is_given(approver):
    ran = []
    with pytest.raises(ValueError, match="approver must be"):
        await resolve_approval(approver, "refund", {})
    with pytest.raises(ValueError, match="approver must be"):
        tool(lambda: None, approver=approver)
    with pytest.raises(ValueError, match="approver must be"):
        await execute_tool_calls([call("a")], {"a": lambda: ran.append(1)}, approver=approver)
    assert ran == []


async def test_interactive_asks_one_at_a_time_and_says_no_by_default(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n\n"))
    asked = [resolve_approval("interactive", "refund", {"memo": "\x1b[2J\u202e"}) for _ in range(3)]
    assert sorted(await asyncio.gather(*asked)) == ["approve", "deny", "deny"]
    prompts = capsys.readouterr().err
    assert prompts.count("Run refund with") == 3
    assert prompts.isprintable()


async def test_nan_cannot_slip_under_a_policy():
    class Line(BaseModel):
        price: float

    def pay(amount: float = 0, line: Line | None = None):
        raise AssertionError

    gated = tool(pay, approver=lambda name, args: not (args["amount"] > 100 or args["line"].price > 100))
    calls = [call("pay", amount="NaN"), call("pay", line={"price": "NaN"})]
    assert all("finite" in content for content in await execute_tool_calls(calls, [gated]))


async def test_an_approver_is_asked_once_however_many_attempts_follow():
    asked = []

    @tool(retries=2, approver=lambda name, args: not asked.append(name))
    def shaky(ctx):
        return 1 / (ctx.attempt - 1)

    assert await execute_tool_calls([call("shaky")], [shaky]) == ["1.0"]
    assert asked == ["shaky"]


@pytest.mark.parametrize("approver", [lambda: True, lambda args: True, lambda a, b, c, d: True, Pause])
def test_a_function_with_the_wrong_parameters_is_refused_where_it_is_given(approver):
    with pytest.raises(ValueError, match=r"function of \(name, args\) or \(name, args, ctx\), but"):
        tool(lambda: None, approver=approver)


@pytest.mark.parametrize(
    ("approver", "told"),
    [
        (lambda name, args, context: Deny(context.identity), "user-1"),
        (lambda name, args, ctx=None: Deny(ctx.identity), "user-1"),
        (lambda name, args, *, ctx: Deny(ctx.identity), "user-1"),
        (lambda name, args, most=100: Deny(f"over {most}"), "over 100"),
        (Deny("closed today"), "closed today"),
        (lambda name, args: False, "the policy denies it."),
        (lambda name, args: args["missing"], "the policy failed, so it could not be judged."),
        (lambda name, args: Pause(approvals=0), "the policy failed, so it could not be judged."),
        (lambda name, args: None, "the policy failed, so it could not be judged."),
    ],
)
async def test_what_the_model_is_told_of_a_denial(approver, told):
    gated = tool(lambda: None, name="a", approver=approver)
    contents = await execute_tool_calls([call("a")], [gated], ctx=RunContext("user-1"))
    assert contents == [f"The call was not approved: {told}"]


@pytest.mark.parametrize(
    "terms",
    [
        {"approvals": 0},
        {"approvals": True},
        {"roles": [""]},
        {"roles": None},
        {"editable": 1},
        {"expires_in": -1},
        {"remember": "no"},
        {"requester": True, "approvals": 2},
        {"why": 3},
    ],
)
def test_bad_terms_are_refused_by_name(terms):
    with pytest.raises(ValueError, match=next(iter(terms))):
        Pause(**terms)


def test_two_pauses_give_the_stricter_of_each_term():
    one = Pause("a", roles="finance", editable=["x", "y"], expires_in=60, remember=True).verdict()
    other = Pause("b", approvals=3, editable=["y", "z"], expires_in=90, remind_every=5).verdict()
    strictest = Pause("a; b", roles=["finance"], approvals=3, editable="y", expires_in=60, remind_every=5)
    assert one & other == strictest.verdict()
    assert (other & one).terms == strictest.verdict().terms
