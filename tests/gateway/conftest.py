import shutil

import pytest
from playwright.sync_api import expect

from tests.gateway.gateways import Gateway


@pytest.fixture(scope="session")
def _gateway(_served_site):
    return Gateway(_served_site)


@pytest.fixture
def gateway(_gateway, fleet):
    """One gateway process in front of the shared worker. Batches that are left paused are cancelled."""
    logged = len(_gateway.process.log)
    yield _gateway
    _gateway.close_clients()
    for batch_id in {approval.batch_id for approval in fleet.approvals.pending()}:
        fleet.batch(batch_id).cancel()
    assert '"level": "error"' not in _gateway.process.log[logged:]


@pytest.fixture
def producer(gateway):
    return gateway.client("submit")


@pytest.fixture
def desk(gateway):
    return gateway.client("approve")


# Not for the session: Playwright keeps an event loop running on this thread, which async tests can't share.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "the console's tests need chromium on PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


def _is_fault(note):
    return note.type == "error" and "Failed to load" not in note.text  # Some tests ask for a 4xx.


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the content security policy or an outside request."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda note: _is_fault(note) and faults.append(note.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert faults == []
