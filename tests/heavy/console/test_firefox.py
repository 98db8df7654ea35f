"""The main paths in a stock Firefox, which Playwright can't drive. Marionette is Firefox's own protocol."""

import subprocess

import pytest
from marionette_driver import By, errors
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.gateway.gateways import refund
from tests.processes import clean_env, wait_until
from tests.tools import call


class Firefox:
    def __init__(self, marionette):
        self.go, self.reload = marionette.navigate, marionette.refresh
        self._marionette = marionette

    def _eventually(self, step, what):
        def attempt():
            try:
                return step()
            except (errors.NoSuchElementException, errors.StaleElementException):
                return None

        return wait_until(attempt, what=what)

    def find(self, xpath):
        return self._eventually(lambda: self._marionette.find_element(By.XPATH, xpath), xpath)

    def click(self, label, within=""):
        self.find(
            f"{within}//*[self::a or self::button][normalize-space()='{label}'][not(@disabled)]"
        ).click()

    def type(self, xpath, text):
        field = self.find(xpath)
        field.send_keys(Keys.CONTROL, "a")
        field.send_keys(text)

    def expect(self, text, within="//body"):
        self.find(f"{within}[contains(., '{text}')]")


@pytest.fixture(scope="module")
def firefox(program, tmp_path_factory):
    profile = tmp_path_factory.mktemp("firefox")
    (profile / "user.js").write_text('user_pref("marionette.port", 0);')
    command = [program("firefox"), "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env=clean_env(HOME=profile), stderr=subprocess.DEVNULL) as process:
        try:
            port = profile / "MarionetteActivePort"
            marionette = Marionette(
                port=int(wait_until(lambda: port.exists() and port.read_text(), timeout=60))
            )
            marionette.start_session()
            marionette.set_window_rect(width=1280, height=900)
            yield Firefox(marionette)
            marionette.delete_session()
        finally:
            process.terminate()


def test_an_approver_searches_edits_denies_and_reads_the_history(firefox, shop):
    edited = shop.pause(call("add", a=2**53 + 1, b=0), approver="pause")
    denied = shop.pause(refund(memo="invoice\u202efdp.exe"), identity="customer-8")
    firefox.go(f"{shop.gateway.url}/#token={shop.gateway.client('approve').token}")
    firefox.expect("9007199254740993", "//article")
    firefox.click("Edit")
    second = "//dialog//div[label='b']/input"
    firefox.type(second, "$1")
    firefox.click("Approve with these")
    firefox.expect("no currency sign")
    firefox.type(second, str(2**64 + 1))
    firefox.click("Approve with these")
    assert edited.wait(30)[0].value == 2**53 + 2**64 + 2
    firefox.click("Next")
    firefox.expect("invoiceU+202Efdp.exe", "//article")
    firefox.click("Deny")
    firefox.type("//dialog//input", "not ours")
    firefox.click("Deny", "//dialog")
    assert "not ours" in denied.wait(30)[0].content
    firefox.click("Next")
    firefox.click("History")
    firefox.type("//input[@id='filter-text']", "customer-8")
    firefox.expect("1 decision")
    firefox.reload()
    firefox.expect("1 decision")
    firefox.expect("Live", "//*[@role='status']")


def test_an_operator_finds_a_failure_from_the_charts_and_replays_it(firefox, shop):
    shop.fleet.run([call("flaky", failures=9, retry=False)])
    operator = shop.gateway.client("operate")
    firefox.go(f"{shop.gateway.url}/#token={operator.token}")
    firefox.expect(operator.name)
    firefox.click("Errors", "//figure")
    firefox.expect("not yet", "//article")
    firefox.click("Replay…")
    firefox.click("Replay", "//dialog")
    firefox.expect("1 of 1 call failed")
    assert len(shop.site.entries("flaky")) == 2
