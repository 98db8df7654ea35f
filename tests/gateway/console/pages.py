"""Fixtures and steps for tests that drive the console in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.gateway.gateways import Gateway
from tests.processes import Site, wait_until

TOOLS = "tests.gateway.console.tools:registry"
PHONE = {"width": 360, "height": 740}


# Not for the session: Playwright keeps an event loop running on this thread, which async tests can't share.
@pytest.fixture(scope="module")
def browser():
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
    with browser.new_context(locale="en-US") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda note: _is_fault(note) and faults.append(note.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert not faults, faults


class Shop:
    """A worker on console/tools.py, and a gateway."""

    def __init__(self, site, **settings):
        self.site = site
        self.worker = site.worker(TOOLS, wait=False, **settings)
        self.gateway = Gateway(site, **settings)
        self.worker.wait_ready()
        self.fleet = site.fleet()

    def pause(self, *calls, **options):
        """Submit calls that all pause. Returns the batch, once they wait."""
        batch = self.fleet.submit(list(calls), **options)
        wait_until(lambda: batch.status().counts == {"awaiting_approval": len(calls)})
        return batch

    def open(self, page, place="", scopes=("approve",), url=None, **token):
        """Sign in with a new token, and go to the place. Returns the token's client."""
        client = self.gateway.client(*scopes, **token)
        page.goto(f"{url or self.gateway.url}/#token={client.token}")
        expect(page.locator(".who")).to_have_text(client.name)
        if place:
            page.goto(f"{url or self.gateway.url}/#{place}")
        expect(page.get_by_role("status")).to_have_text("Live")
        return client

    def tidy(self):
        self.gateway.close_clients()
        for batch_id in {approval.batch_id for approval in self.fleet.approvals.pending()}:
            self.fleet.batch(batch_id).cancel()


@pytest.fixture(scope="session")
def _shared_shop(redis_server, tmp_path_factory):
    site = Site(redis_server.url, tmp_path_factory.mktemp("console"))
    try:
        yield Shop(site)
    finally:
        site.close()


@pytest.fixture
def shop(_shared_shop):
    _shared_shop.site.journal.write_text("")
    yield _shared_shop
    _shared_shop.tidy()


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def tab(page, name):
    return page.get_by_role("navigation").get_by_role("link", name=name)


def rows(page):
    return page.locator(".row")


def detail(page):
    return page.get_by_role("article")


def dialog(page):
    return page.get_by_role("dialog")


def expect_all(where, *texts):
    for text in texts:
        expect(where).to_contain_text(text)
