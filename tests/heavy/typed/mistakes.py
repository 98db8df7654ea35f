"""Mistakes that a type checker must catch: one on each line that is marked, and on no other."""

from toolfleet import AsyncFleet, Fleet, tool


@tool
def add(a: int, b: int = 0) -> int:
    return a + b


@tool(timeout=10)
async def greet(name: str) -> str:
    return name


async def missing_awaits(fleet: AsyncFleet) -> None:
    fleet.run([])  # wrong
    fleet.run([]).to_anthropic()  # wrong
    (await fleet.submit([])).cancel()  # wrong
    greet("desk-1")  # wrong


def misspellings(fleet: Fleet) -> None:
    Fleet(max_cals=100)  # wrong
    AsyncFleet(max_cals=100)  # wrong
    Fleet(max_calls="100")  # wrong
    fleet.run([], timout=5)  # wrong
    fleet.submit([], identiy="customer-7")  # wrong
    fleet.tools("antropic")  # wrong
    tool(retrys=2)  # wrong


def wrong_arguments() -> None:
    add("1")  # wrong
    add(1, c=2)  # wrong
