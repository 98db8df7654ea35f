"""A program that follows the released manual keeps working: its examples run on this code."""

import subprocess

import pytest

from tests import test_docs
from tests.data import ROOT
from tests.released import COMMIT, unpack_release

LISTING = subprocess.run(
    ["git", "grep", "-lE", "^```(python|sh run)", COMMIT, "--", "README.md", "docs"],
    cwd=ROOT,
    capture_output=True,
    text=True,
)
PAGES = [line.partition(":")[2] for line in LISTING.stdout.splitlines()] or ["README.md"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released") / "toolfleet"
    unpack_release(folder)
    return folder


@pytest.mark.parametrize("page", PAGES)
def test_the_released_examples_run_and_print_what_they_say(release, page, tmp_path):
    test_docs.test_the_examples_run_and_print_what_they_say(release / page, tmp_path)
