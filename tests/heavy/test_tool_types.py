"""`@tool` keeps a function's signature for type checkers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """# pyright: strict
from typing import assert_type

from toolfleet import FunctionTool, Registry, Step, Tool, tool


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


@tool(timeout=5, unique_by=["order_id"])
async def refund(order_id: str) -> str:
    return order_id


class Shop:
    @tool(retries=1)
    def price(self, sku: str) -> float:
        return len(sku)

    @tool
    @classmethod
    def chain(cls, city: str) -> str:
        return city

    @staticmethod
    @tool
    def tax(amount: int) -> int:
        return amount


async def main() -> None:
    assert_type(add(1, b=2), int)
    assert_type(add.replace(timeout=1)(1), int)
    assert_type(await refund("A"), str)
    assert_type(Shop().price("A"), float)
    assert_type(Shop.chain("Oslo"), str)
    assert_type(Shop().chain("Oslo"), str)
    assert_type(Shop.tax(1), int)
    assert_type(add.name, str)
    some: list[FunctionTool] = [add, refund, Shop().price]
    one: Tool = add
    Registry([*some, Step(one)])
    add("1")  # wrong
    add(1, c=2)  # wrong
    refund("A")  # wrong
    Shop().price(1)  # wrong
    add.replace(timout=1)  # wrong
"""


@pytest.mark.parametrize("checker", [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]])
def test_a_checker_finds_the_wrong_calls_and_nothing_else(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", *checker, str(tmp_path / "program.py")]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program\.py:(\d+):(?:\d+ -)? error", report))) == wrong, report
