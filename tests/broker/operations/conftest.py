import os

import pytest


@pytest.fixture
def who():
    """An identity that no other test of the shared namespace uses."""
    return f"customer-{os.urandom(6).hex()}"
