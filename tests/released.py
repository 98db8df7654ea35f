"""The last release, out of git's history, to run beside this one."""

import os
import subprocess

import pytest

from tests.data import ROOT

COMMIT = "ead8fab"


def unpack_release(folder):
    """Returns the value of PYTHONPATH that makes `toolfleet` the released one."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode and "CI" not in os.environ:
        pytest.skip(f"this copy lacks the released commit {COMMIT}; fetch the whole history")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return os.pathsep.join(str(folder / part) for part in ("", "worker", "broker", "registry"))
