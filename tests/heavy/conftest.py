"""Tests that are slow, or need programs that `make test` does not install. `make test-heavy` runs them."""

import glob
import os
import shutil

import pytest

from tests.heavy.forgetful import forgetful as forgetful

# Debian keeps these servers off the PATH. RabbitMQ's script that is on it would switch to the system's user.
SERVER_FOLDERS = ["/usr/lib/rabbitmq/bin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]


@pytest.fixture(scope="session")
def program():
    """`program("postgres")` is its path. A missing one fails the test, so that CI can't pass without it."""

    def find(name):
        path = shutil.which(name, path=os.pathsep.join([*SERVER_FOLDERS, os.environ["PATH"]]))
        if path is None:
            pytest.fail(f"this test needs {name}, which its make target installs", pytrace=False)
        return path

    return find
