from playwright.sync_api import expect

from tests.gateway.gateways import approval_of, refund
from tests.tools import call


def sign_in(page, gateway, client):
    page.goto(gateway.url)
    page.get_by_label("Token").fill(client.token)
    page.keyboard.press("Enter")


def open_console(page, gateway, desk):
    sign_in(page, gateway, desk)
    expect(page.get_by_role("status")).to_have_text("Live")
    return page.locator("#pending-view article")


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def test_only_an_approve_token_signs_in_and_a_revocation_signs_out(page, gateway, producer, desk, fleet):
    sign_in(page, gateway, producer)
    expect(page.locator("#sign-in .error")).to_contain_text("needs approve")
    fleet.submit([refund()])
    cards = open_console(page, gateway, desk)
    page.reload()
    expect(cards).to_have_count(1)
    gateway.revoke(desk)
    expect(page.locator("#sign-in .error")).to_contain_text("revoked")
    expect(cards).to_have_count(0)


def test_a_request_arrives_live_and_is_denied_by_keyboard(page, gateway, desk, fleet):
    cards = open_console(page, gateway, desk)
    batch = fleet.submit([refund()], identity="customer-7")
    for shown in ("refund", "Refund an order.", "customer-7", "amount250"):
        expect(cards).to_contain_text(shown)
    button(page, "Approve").focus()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("Requested for customer-7order_idA-1amount250")
    page.keyboard.type("over the limit\n")
    assert "over the limit" in batch.wait(30)[0].content
    expect(cards).to_contain_text(f"deniedby {desk.name}")
    expect(cards).to_be_focused()


def test_markup_and_direction_overrides_stay_visible_text(page, gateway, desk, fleet):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    value = {markup: "a\u202eb", "__proto__": "\u200b"}
    calls = [refund(memo=f"{markup} invoice\u202efdp.exe"), call("echo", value=value)]
    batch = fleet.submit(calls, approver="pause", identity=f"{markup}\u2066")
    cards = open_console(page, gateway, desk)
    expect(cards.filter(has_text="memo")).to_contain_text(f"{markup} invoiceU+202Efdp.exe")
    expect(cards.filter(has_text="__proto__")).to_contain_text("a\\u202eb")
    for approval in fleet.approvals.pending():
        approval.approve(by=markup, reason=f"{markup}\u202e")
    batch.wait(30)
    for view, shown in (
        ("pending", "approved"),
        ("history", "Decided by"),
        (f"batch/{batch.id}", "refunded"),
    ):
        page.goto(f"{gateway.url}/#{view}")
        expect(page.locator("section:visible")).to_contain_text(shown)
        assert markup in (seen := page.locator("main").inner_text())
        assert not set(seen) & set("\u202e\u200b\u2066")
        assert page.locator("main img").count() == 0


def test_large_integers_show_and_edit_exactly(page, gateway, desk, fleet):
    batch = fleet.submit([call("add", a=2**53 + 1, b=0)], approver="pause")
    expect(open_console(page, gateway, desk)).to_contain_text("9007199254740993")
    button(page, "Edit").click()
    editor = page.get_by_label("Arguments, as JSON")
    original = editor.input_value()
    for mistake, told in (("", "not JSON"), (original.replace('"b": 0', '"b": "x"'), "refused")):
        editor.fill(mistake)
        button(page, "Approve with these").click()
        expect(page.locator("dialog .error")).to_contain_text(told)
    editor.fill(original.replace('"b": 0', f'"b": {2**64 + 1}'))
    button(page, "Approve with these").click()
    assert batch.wait(30)[0].value == 2**53 + 2**64 + 2
    page.get_by_role("link", name="History").click()
    expect(page.locator("#history-view article").first).to_contain_text(f"Edited toa{2**53 + 1}b{2**64 + 1}")


def test_nothing_moves_on_a_phone_when_approvals_come_and_go(page, gateway, desk, fleet):
    page.set_viewport_size({"width": 360, "height": 740})
    first, _ = (approval_of(fleet, fleet.submit([refund(memo="long" * 40)]).id) for _ in range(2))
    cards = open_console(page, gateway, desk)
    target = button(cards.nth(1), "Approve")
    place = target.bounding_box()
    first.deny(by="desk-2", reason="a long reason " * 30)
    fleet.submit([refund(300)])
    expect(cards.first).to_contain_text("denied")
    expect(cards).to_have_count(3)
    assert target.bounding_box() == place
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    button(cards.nth(1), "Edit").click()
    assert button(page, "Approve with these").evaluate("each => each.scrollWidth <= each.clientWidth")
    page.keyboard.press("Escape")
    button(page, "Clear decided").click()
    expect(cards).to_have_count(2)


def test_a_long_queue_is_paged_and_filtered(page, gateway, desk, fleet):
    cards = open_console(page, gateway, desk)
    fleet.submit([*[call("echo")] * 55, refund()], approver="pause")
    expect(page.locator("#count")).to_have_text("56")
    expect(cards).to_have_count(50)
    button(page, "Show more").click()
    expect(cards).to_have_count(56)
    page.get_by_role("searchbox").fill("refund")
    page.keyboard.press("Enter")
    expect(cards).to_have_count(1)
    page.get_by_role("searchbox").fill("ref")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Empty the filter to see every request")).to_be_visible()


def test_the_timeline_follows_attempts_and_waits(page, gateway, desk, fleet):
    batch = fleet.submit([call("flaky", failures=1, retry_after=0), refund()], retries=1)
    open_console(page, gateway, desk).get_by_role("link", name="Batch timeline").click()
    flaky, paused = (page.locator(".call").nth(index) for index in range(2))
    expect(flaky.get_by_role("listitem")).to_contain_text(["queued", "not yet", "back-off", "attempt"])
    expect(paused).to_contain_text("awaiting approval")
    approval_of(fleet, batch.id).approve(by="desk-2")
    expect(paused).to_contain_text("refunded 250")
    page.get_by_label("Batch id").fill("none")
    button(page, "Look up").click()
    expect(page.locator("#batch-view")).to_contain_text("There is no batch 'none'")


def test_the_fleet_view_lists_workers_and_tools(page, gateway, desk, fleet):
    open_console(page, gateway, desk)
    page.get_by_role("link", name="Fleet").click()
    for shown in (fleet.status().workers[0].name, "shop.lookup"):
        expect(page.locator("#fleet-view")).to_contain_text(shown)


def test_the_reference_lists_every_route_under_a_strict_policy(page, gateway):
    policy = page.goto(f"{gateway.url}/docs").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    paths = gateway.client().get("/openapi.json").json()["paths"]
    expect(page.locator("summary")).to_have_count(sum(map(len, paths.values())))
