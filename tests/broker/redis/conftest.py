import pytest

from tests.processes import RedisServer


@pytest.fixture
def start(tmp_path_factory, request):
    """Starts a server that ends with the test."""

    def start(*options, kind=RedisServer):
        server = kind(tmp_path_factory.mktemp("server") / "redis", *options)
        request.addfinalizer(server.kill)
        return server

    return start
