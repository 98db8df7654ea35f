import pytest

from tests.conftest import assert_no_leaks
from tests.processes import Site

TROUBLED = "tests.worker.troubled_tools:registry"


@pytest.fixture(scope="session")
def _troubled_site(redis_server, tmp_path_factory):
    site = Site(redis_server.url, tmp_path_factory.mktemp("troubled"))
    try:
        site.worker(TROUBLED, runners=2, name="troubled@test")
        yield site
    finally:
        site.close()


@pytest.fixture
def troubled(redis_server, _troubled_site):
    """A shared worker on troubled_tools.py, with one async and one sync runner. It must survive each test."""
    _troubled_site.journal.write_text("")
    yield _troubled_site
    assert _troubled_site.workers[0].process.poll() is None
    assert_no_leaks(redis_server, _troubled_site)
