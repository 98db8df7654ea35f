"""The console while gateways, Redis and workers stall, die and come back."""

import re
import signal
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.gateway.console.pages import TOOLS, Shop, button, detail, dialog, expect_all, rows, tab
from tests.gateway.gateways import Gateway, approval_of, refund
from tests.heavy.console.slow_proxy import SlowProxy
from tests.processes import RedisServer, Site, wait_until
from tests.tools import call


@pytest.fixture
def redis(request, tmp_path):
    options = getattr(request, "param", ("--appendonly", "yes", "--appendfsync", "always"))
    server = RedisServer(tmp_path / "redis", *options)
    yield server
    server.kill()


@pytest.fixture
def shop(redis, tmp_path):
    """One of the test's own, which it may break."""
    site = Site(redis.url, tmp_path)
    try:
        yield (shop := Shop(site, connect_timeout=0.5, lease=2))
        shop.gateway.close_clients()
    finally:
        site.close()


def status(page):
    return page.get_by_role("status")


def test_two_replicas_behind_a_slow_proxy_and_one_of_them_dies(page, shop):
    other = Gateway(shop.site)
    first, second = shop.pause(refund(111)), shop.pause(refund(222))
    with closing(SlowProxy([shop.gateway.port, other.port], delay=0.25)) as proxy:
        shop.open(page, url=proxy.url)
        votes = []  # They are held back, so that the button stays busy however late the test looks.
        page.route(
            "**/v1/approvals/*",
            lambda route: votes.append(route) if route.request.method == "POST" else route.continue_(),
        )
        button(page, "Approve").dblclick()
        expect(button(page, "Approve")).to_have_attribute("aria-busy", "true")
        wait_until(lambda: page.title() and votes)  # Playwright runs the handler only during a call.
        votes[0].continue_()
        expect(rows(page)).to_contain_text(["approved", "amount 222"])
        assert first.wait(30)[0].ok and len(proxy.connections) == 2
        other.process.kill()
        approval_of(shop.fleet, second.id).deny(by="desk-2")
        shop.pause(refund(333))
        expect(rows(page)).to_contain_text(["approved", "denied", "amount 333"])
        expect(page.locator("#count")).to_have_text("1")
        expect(status(page)).to_have_text("Live")
        assert (shop.site.entries("refund"), len(votes)) == (["refund A-1 111.0"], 1)


def test_a_stalled_gateway_is_marked_stale_and_each_view_recovers(page, shop):
    batch = shop.pause(refund())
    shop.open(page, "fleet")
    signal_gateway = shop.gateway.process.process.send_signal
    for place, before, change, after in (
        ("fleet", "1 Pending approvals", lambda: shop.pause(refund()), "2 Pending approvals"),
        (f"batch/{batch.id}", "1 unfinished", batch.cancel, "1 cancelled"),
    ):
        page.goto(f"{shop.gateway.url}/#{place}")
        expect(page.locator("main")).to_contain_text(before)
        signal_gateway(signal.SIGSTOP)
        change()
        expect(status(page)).to_have_text("Stale", timeout=15_000)
        expect(page.locator(".stale-notice")).to_contain_text("does not answer")
        signal_gateway(signal.SIGCONT)
        expect(page.locator("main")).to_contain_text(after, timeout=15_000)
        expect(status(page)).to_have_text("Live", timeout=15_000)


def test_history_opened_and_a_reload_made_while_redis_is_down_recover(page, shop, redis):
    approval_of(shop.fleet, shop.pause(refund()).id).deny(by="desk-2")
    shop.open(page)
    for step, state in ((tab(page, "History").click, "Stale"), (page.reload, "Connecting")):
        redis.kill()
        step()
        expect(page.locator("main")).to_contain_text("can't reach Redis")
        expect(status(page)).to_have_text(state)
        redis.start()
        expect(rows(page)).to_contain_text(["denied"])
        expect(status(page)).to_have_text("Live")


@pytest.mark.parametrize("redis", [()], indirect=True, ids=["snapshots only"])
def test_a_request_that_may_have_run_before_redis_went_back_takes_a_confirmation(page, shop, redis):
    batch = shop.pause(refund())
    shop.open(page)
    redis.client.save()
    redis.kill()
    redis.start()
    expect(rows(page)).to_contain_text("may have run", timeout=60_000)
    expect(page.get_by_role("article")).to_contain_text(
        "went back in time"
    )  # It is read apart from the list.
    button(page, "Approve").click()
    expect(button(dialog(page), "Approve")).to_be_disabled()
    page.get_by_label("I have checked").check()
    button(dialog(page), "Approve").click()
    assert batch.wait(60)[0].ok


def test_an_edit_cannot_be_called_off_while_it_waits_for_a_worker(page, shop):
    batch = shop.pause(refund(400))
    shop.open(page)
    shop.worker.stop()
    button(page, "Edit").click()
    page.get_by_label("amount").fill("120")
    button(page, "Approve with these").click()
    expect(button(page, "Approve with these")).to_have_attribute("aria-busy", "true")
    expect(button(page, "Cancel")).to_be_disabled()
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(button(page, "Cancel")).to_be_visible()
    expect(dialog(page).get_by_role("alert")).to_contain_text("still pending", timeout=60_000)
    button(page, "Cancel").click()
    shop.site.worker(TOOLS)
    button(page, "Approve").click()
    batch.wait(30)
    assert shop.site.entries("refund") == ["refund A-1 400.0"]


def test_a_dead_worker_and_its_lost_call_are_obvious_and_a_replay_takes_a_confirmation(page, shop, tmp_path):
    batch = shop.fleet.submit([call("hold", until=str(tmp_path / "go"))])
    wait_until(lambda: shop.site.entries("start"))
    shop.worker.kill()
    shop.site.worker(TOOLS, lease=2)
    assert batch.wait(60)[0].status == "lost"
    shop.open(page, f"batch/{batch.id}", scopes=["operate"])
    expect(page.locator(".summary h2")).to_have_text("1 of 1 call failed")
    expect(page.locator(".summary .good")).to_have_count(0)
    tab(page, "Fleet").click()
    expect_all(page.locator(".alerts"), "died", "1 lost call")
    page.get_by_role("link", name="1 lost call").click()
    expect(detail(page)).to_contain_text("Its effect is unknown")
    button(page, "Replay…").click()
    expect(button(dialog(page), "Replay")).to_be_disabled()
    page.get_by_label("I have checked").check()
    expect(button(dialog(page), "Replay")).to_be_enabled()
    page.keyboard.press("Escape")
    button(page, "Mark as dealt with…").click()
    page.get_by_label("Note").fill("the bank has it")
    button(dialog(page), "Mark as dealt with").click()
    expect(detail(page)).to_contain_text("the bank has it")
    tab(page, "Fleet").click()
    expect(page.locator(".alerts")).to_contain_text("died")
    expect(page.locator(".alerts")).not_to_contain_text("lost call")


def test_times_are_true_when_the_browsers_clock_is_five_minutes_slow(page, shop):
    page.add_init_script("const real = Date.now; Date.now = () => real() - 300_000")
    shop.worker.stop()
    batch = shop.fleet.submit([call("echo")])
    shop.open(page, f"batch/{batch.id}")
    expect(page.locator(".steps")).to_contain_text(re.compile(r"queued [1-9][\d.]* s so far"))
    spell = """async (all) => {
        const { duration } = await import("./static/parts/time.js");
        return all.map((each) => duration(each));
    }"""
    seconds = [0.0004, 0.34, 4.26, 59.7, 118, 3599.9, 90_000]
    assert page.evaluate(spell, seconds) == [
        "0.4 ms",
        "340 ms",
        "4.3 s",
        "1 min",
        "1 min 58 s",
        "1 h",
        "1 d 1 h",
    ]
