"""Finds the public data sets, which are kept outside the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def public_data(name):
    """The path of a data set. Skips the test where it is absent."""
    path = Path(os.environ.get("TOOLFLEET_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is absent; set TOOLFLEET_TEST_DATA to its folder")
    return path
