import json
import subprocess
import sys

from tests.data import ROOT


def tools(*options):
    command = [sys.executable, "-m", "toolfleet", "tools", ROOT / "examples/shop.py", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_chosen_tools_are_printed_as_a_provider_takes_them():
    printed = json.loads(tools("--provider", "bedrock", "--only", "*_order", "--only", "refund").stdout)
    assert [tool["toolSpec"]["name"] for tool in printed] == ["find_order", "refund"]


def test_a_pattern_that_matches_nothing_is_an_error():
    ended = tools("--only", "refunds")
    assert ended.returncode and "did you mean 'refund'" in ended.stderr
